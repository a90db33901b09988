package sqlstore

import (
	"context"
	"database/sql"
	"strings"

	"github.com/holdfast-lock/holdfast/internal/sql/sqldialect"
)

type sender interface {
	sqldialect.Reader
	sqldialect.Beginner
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
}

// session sends statements, one after another, for as long as ctx lasts.
type session struct {
	sqldialect.Namespace
	ctx   context.Context
	conn  sender
	table string
	// file is nil unless the database is SQLite.
	file *sqliteFile
	// unsynced is set within [session.withoutSync].
	unsynced bool
}

// byID and byName name the table in a statement that finds rows that way. MySQL
// would scan a small table, and lock every row on its way.
func (s session) byID() string   { return s.Pick("{table}", "{table} FORCE INDEX (PRIMARY)", "{table}") }
func (s session) byName() string { return s.Pick("{table}", "{table} FORCE INDEX (line)", "{table}") }

// hasReturning reports whether an INSERT or a DELETE can return its rows, which saves a SELECT.
func (s session) hasReturning() bool { return s.Dialect != MySQL || s.IsMariaDB() && s.AtLeast(10, 5) }

// withoutSync calls write with a session whose commits need not wait for the disk.
// MySQL has that setting only for the whole server, so there they wait all the same.
func (s session) withoutSync(write func(session) error) error {
	if s.unsynced = true; s.file == nil || !s.file.hasLog() {
		return write(s)
	}
	return s.file.withoutSync(s.ctx, func(conn *sql.Conn) error {
		s.conn = conn
		return write(s)
	})
}

func (s session) expand(statement string) string {
	return s.Expand(strings.ReplaceAll(statement, "{table}", "{schema}"+s.table))
}

func (s session) exec(statement string, args ...any) (result sql.Result, err error) {
	err = sqldialect.RetryConflicts(s.ctx, func() error {
		result, err = s.conn.ExecContext(s.ctx, s.expand(statement), args...)
		return err
	})
	return result, err
}

// changed returns how many rows a statement changed.
func changed(result sql.Result, err error) (int, error) {
	if err != nil {
		return 0, err
	}
	n, err := result.RowsAffected()
	return int(n), err
}

func query[T any](s session, statement string, args []any, scan func(*T, *sql.Rows) error) (found []T, err error) {
	err = sqldialect.RetryConflicts(s.ctx, func() error {
		found = found[:0] // a statement can fail at its commit, after sending rows
		return s.EachCommitted(s.ctx, s.conn, s.expand(statement), args, func(rows *sql.Rows) error {
			found = append(found, *new(T))
			return scan(&found[len(found)-1], rows)
		})
	})
	return found, err
}

func scanRow(r *row, rows *sql.Rows) error     { return r.scan(rows) }
func scanInt(n *int64, rows *sql.Rows) error   { return rows.Scan(n) }
func scanText(s *string, rows *sql.Rows) error { return rows.Scan(s) }

// repeat returns n copies of item with separator between.
func repeat(item, separator string, n int) string { return strings.Repeat(item+separator, n-1) + item }

// collect returns f of each item.
func collect[T, V any](items []T, f func(T) V) []V {
	values := make([]V, len(items))
	for i, item := range items {
		values[i] = f(item)
	}
	return values
}

// hasID returns a condition that holds for the rows with these ids.
func hasID(ids []string) (condition string, args []any) {
	return "id IN (" + sqldialect.List("?", len(ids)) + ")", collect(ids, func(id string) any { return id })
}
