package sqldialect

import (
	"context"
	"database/sql"
	"errors"
	"strings"
	"time"
)

// Reader runs queries.
type Reader interface {
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
}

// Querier is a *sql.DB, *sql.Conn or *sql.Tx.
type Querier interface {
	Reader
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
	QueryRowContext(ctx context.Context, query string, args ...any) *sql.Row
}

// Each runs a query and calls scan for each of its rows.
func Each(ctx context.Context, db Reader, query string, args []any, scan func(*sql.Rows) error) error {
	rows, err := db.QueryContext(ctx, query, args...)
	if err != nil {
		return err
	}
	defer rows.Close()
	return ScanAll(rows, scan)
}

// EachCommitted is [Each] for a query whose result decides something. If the server's default level is READ
// UNCOMMITTED, it would see writes that are half done or will be rolled back. So a SELECT outside a
// transaction gets one there. A write does not, or a client that froze would keep its rows locked.
func (s Server) EachCommitted(ctx context.Context, db Reader, query string, args []any, scan func(*sql.Rows) error) error {
	conn, outside := db.(Beginner)
	if !s.readsUncommitted() || !outside || !strings.HasPrefix(query, "SELECT") {
		return Each(ctx, db, query, args, scan)
	}
	return Transact(ctx, conn, &sql.TxOptions{Isolation: sql.LevelReadCommitted}, func(tx *sql.Tx) error {
		return Each(ctx, tx, query, args, scan)
	})
}

// Rows is a result, from any driver.
type Rows interface {
	Next() bool
	Err() error
}

// ScanAll calls scan for each row. It does not close rows.
func ScanAll[R Rows](rows R, scan func(R) error) error {
	for rows.Next() {
		if err := scan(rows); err != nil {
			return err
		}
	}
	return rows.Err()
}

// Row is the current row of a result, from any driver.
type Row interface{ Scan(dest ...any) error }

// Query is [Each] on one connection, which need not be database/sql's.
type Query func(ctx context.Context, query string, args []any, scan func(Row) error) error

// QueryOn returns the [Query] of db.
func QueryOn(db Reader) Query {
	return func(ctx context.Context, query string, args []any, scan func(Row) error) error {
		return Each(ctx, db, query, args, func(rows *sql.Rows) error { return scan(rows) })
	}
}

// Beginner is a *sql.DB or a *sql.Conn.
type Beginner interface {
	BeginTx(ctx context.Context, options *sql.TxOptions) (*sql.Tx, error)
}

// Transact runs f in a transaction, and commits unless f fails or panics.
func Transact(ctx context.Context, db Beginner, options *sql.TxOptions, f func(*sql.Tx) error) error {
	tx, err := db.BeginTx(ctx, options)
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }() // nothing to undo after a commit
	if err := f(tx); err != nil {
		return err
	}
	if err := tx.Commit(); !errors.Is(err, sql.ErrTxDone) || ctx.Err() == nil {
		return err
	}
	return ctx.Err() // it was rolled back because ctx ended
}

// RetryConflicts calls f again, until ctx ends, whenever it loses to another
// transaction: by a deadlock, a serialization failure or a lock timeout.
func RetryConflicts(ctx context.Context, f func() error) error {
	for pause := time.Millisecond; ; pause = min(2*pause, 50*time.Millisecond) {
		err := f()
		if classify(err) != conflict {
			return err
		}
		select {
		case <-ctx.Done():
			return errors.Join(ctx.Err(), err)
		case <-time.After(pause):
		}
	}
}
