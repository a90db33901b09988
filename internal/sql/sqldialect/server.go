package sqldialect

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/holdfast-lock/holdfast/store"
)

// Server is what a database says about itself.
type Server struct {
	Dialect
	// Version is the result of version(), which SQLite lacks.
	Version string
	// variables are some of MySQL's, for the session.
	variables map[string]string
}

const mysqlVariables = "SHOW VARIABLES WHERE variable_name IN ('transaction_isolation', 'tx_isolation', " +
	"'autocommit', 'log_bin', 'binlog_format', 'wsrep_on', 'group_replication_single_primary_mode')"

// Detect returns the dialect of db.
func Detect(ctx context.Context, db Reader) (Dialect, error) {
	server, err := identify(ctx, QueryOn(db))
	return server.Dialect, err
}

// identify asks the database what it is, since a driver's type says nothing once it
// is wrapped for tracing. It does no harm to an open transaction.
func identify(ctx context.Context, query Query) (s Server, err error) {
	err = query(ctx, "SELECT version()", nil, func(row Row) error { return row.Scan(&s.Version) })
	switch {
	case err != nil && strings.Contains(err.Error(), "no such function"):
		s.Dialect = SQLite
	case err != nil:
		return s, err
	case strings.HasPrefix(s.Version, "PostgreSQL"):
		s.Dialect = Postgres
	case strings.IndexAny(s.Version, "0123456789") == 0:
		s.Dialect, s.variables = MySQL, map[string]string{}
		return s, query(ctx, mysqlVariables, nil, func(row Row) error {
			var name, value string
			err := row.Scan(&name, &value)
			s.variables[name] = value
			return err
		})
	default:
		return s, fmt.Errorf("the database is not PostgreSQL, MySQL, MariaDB or SQLite: it says %q", s.Version)
	}
	return s, nil
}

// checkSupported refuses a server on which none of holdfast's tables are safe. Locks, stamps and
// sales all rely on a row lock to keep out every other writer.
func (s Server) checkSupported() error {
	switch {
	case s.variables["wsrep_on"] == "ON", s.variables["group_replication_single_primary_mode"] == "OFF":
		return s.Unsupported("takes writes on several nodes, and a row lock on one does not hold on the others")
	case strings.Contains(s.Version, "TiDB"):
		return s.Unsupported("neither takes shared row locks nor counts in the order of commits")
	case s.variables["autocommit"] == "OFF":
		return errors.New("autocommit is off, so no statement would be committed: connect with autocommit=1")
	}
	return nil
}

// IsMariaDB tells MariaDB from MySQL.
func (s Server) IsMariaDB() bool { return strings.Contains(s.Version, "MariaDB") }

// AtLeast reports whether a MySQL or MariaDB server has that version number, or a later one.
func (s Server) AtLeast(version ...int) bool {
	own := make([]int, 3)
	_, _ = fmt.Sscanf(strings.TrimPrefix(s.Version, "5.5.5-"), "%d.%d.%d", &own[0], &own[1], &own[2])
	return slices.Compare(own, version) >= 0
}

// Unsupported returns the error that refuses the server for a reason.
func (s Server) Unsupported(reason string) error {
	return fmt.Errorf("%w: the server (%s) %s", store.ErrUnsupported, s.Version, reason)
}

// SkipsLocked reports whether a write on MySQL or MariaDB can use SKIP LOCKED. A replica that is sent
// the statement, and not its rows, would find other rows locked.
func (s Server) SkipsLocked() bool {
	return s.Dialect == MySQL && (!s.IsMariaDB() || s.AtLeast(10, 6)) && !s.logsStatements()
}

func (s Server) readsUncommitted() bool {
	return cmp.Or(s.variables["transaction_isolation"], s.variables["tx_isolation"]) == "READ-UNCOMMITTED"
}

func (s Server) logsStatements() bool {
	return s.variables["log_bin"] == "ON" && s.variables["binlog_format"] == "STATEMENT"
}
