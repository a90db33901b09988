package sqldialect

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
)

// creationLock is the advisory lock under which PostgreSQL's tables are made: "holdfast"
// in ASCII. Without it, two roles could each make a set, and IF NOT EXISTS races in the catalog.
const creationLock = "7525352680829580148"

// status is how far a set of tables is from what this release wants.
type status int

const (
	incomplete status = iota // or absent, or of an earlier version
	outdated                 // it lacks only what is optional
	unrecorded               // it lacks only its row in holdfast_schema, as after a dump without data
	current
)

// examine judges the tables by what they have, and only reads. why explains incomplete.
func (s Schema) examine(ctx context.Context, db Querier, n Namespace) (c status, why, err error) {
	first := func(query string, value any) error {
		err := db.QueryRowContext(ctx, n.Expand(query)).Scan(value)
		if errors.Is(err, sql.ErrNoRows) {
			return fmt.Errorf("%w: %s finds no row", ErrMissing, n.Expand(query))
		}
		return err
	}
	var version int
	switch err := first("SELECT version FROM {schema}holdfast_schema WHERE name = '"+s.Name+"'", &version); {
	case Missing(err):
	case err != nil:
		return incomplete, nil, err
	case version > s.Version:
		return incomplete, nil, fmt.Errorf("the tables of %s have version %d, and this release of holdfast reads version %d", s.Name, version, s.Version)
	case version < s.Version:
		return incomplete, fmt.Errorf("they have version %d, not %d", version, s.Version), nil
	}
	for i, t := range s.tablesIn(n.Dialect) {
		if t.Optional {
			continue
		}
		query := "SELECT count(" + cmp.Or(t.Newest, "*") + ") FROM {schema}" + t.Name + " WHERE 1 = 0"
		if t.NeverEmpty {
			query = "SELECT 1 FROM {schema}" + t.Name
		}
		if err := first(query, new(any)); Missing(err) && (s.Disposable || i == 0 || version == 0) {
			return incomplete, err, nil
		} else if err != nil {
			return incomplete, nil, err
		}
	}
	if s.Optional != nil && s.Optional(n) != "" {
		// A user who was granted the earlier tables one by one has no right to a new one.
		if err := first(s.Optional(n), new(any)); Missing(err) || classify(err) == denied {
			return outdated, nil, nil
		} else if err != nil {
			return incomplete, nil, err
		}
	}
	if version == 0 {
		return unrecorded, nil, nil
	}
	return current, nil, nil
}

// ensure returns the namespace of tables that work. It only reads if they are up to
// date. Any number of processes may call it at once.
func (s Schema) ensure(ctx context.Context, conn *sql.Conn, named string) (Namespace, error) {
	n, err := s.Locate(ctx, QueryOn(conn), named)
	if err != nil {
		return n, err
	}
	before, _, err := s.examine(ctx, conn, n)
	if err != nil || before == current {
		return n, s.explainDenial(n, err)
	}
	if before == unrecorded {
		_, _ = conn.ExecContext(ctx, n.Expand(s.recordVersion(n))) // the tables work without it
		return n, nil
	}
	failure := s.migrate(ctx, conn, &n, named)
	if failure != nil && classify(failure) != denied {
		return n, fmt.Errorf("creating the tables of %s: %w", s.Name, failure)
	}
	switch after, why, err := s.examine(ctx, conn, n); {
	case err != nil:
		return n, s.explainDenial(n, err)
	case after == incomplete:
		return n, fmt.Errorf("the tables of %s are absent or incomplete (%s), and this user cannot mend that: %w; %s",
			s.Name, why.Error(), cmp.Or(failure, errNoEffect), runTheScript)
	case after == outdated:
		n.Outdated = fmt.Errorf("the tables of %s are not up to date, and this user cannot mend that: %w; %s",
			s.Name, cmp.Or(failure, errNoEffect), runTheScript)
	}
	return n, nil
}

const runTheScript = "have the database's owner run the SQL that `holdfast schema` prints"

var errNoEffect = errors.New("creating them had no effect")

// explainDenial adds to a refusal where the tables are, which may be another role's schema.
func (s Schema) explainDenial(n Namespace, err error) error {
	if classify(err) != denied || n.Dialect == SQLite {
		return err
	}
	return fmt.Errorf("this user may not use %s: %w; %s with --schema %s --user USER", n.Table(s.Tables[0].Name), err, runTheScript, n.Schema)
}

func (s Schema) migrate(ctx context.Context, conn *sql.Conn, n *Namespace, named string) error {
	if n.Dialect == MySQL { // it has no transactions for this
		return s.runStatements(ctx, conn, *n, named)
	}
	return Transact(ctx, conn, &sql.TxOptions{Isolation: n.Isolation()}, func(tx *sql.Tx) error {
		if n.Dialect == Postgres {
			if done, err := s.lockAndRecheck(ctx, tx, n, named); done || err != nil {
				return err
			}
		}
		return s.runStatements(ctx, tx, *n, named)
	})
}

// lockAndRecheck takes the creation lock and looks again. Whoever had the lock may have made
// the tables, in a schema of its own.
func (s Schema) lockAndRecheck(ctx context.Context, tx *sql.Tx, n *Namespace, named string) (done bool, err error) {
	for _, statement := range []string{
		"SET LOCAL idle_in_transaction_session_timeout = '10s'", // in case this process freezes
		"SELECT pg_advisory_xact_lock(" + creationLock + ")",
		"SET LOCAL lock_timeout = '1s'", // a table's users queue behind an ALTER that waits
		"SAVEPOINT examine",
	} {
		if _, err := tx.ExecContext(ctx, statement); err != nil {
			return false, err
		}
	}
	if n.Schema, err = s.locateInPostgres(ctx, QueryOn(tx), named); err != nil {
		return false, err
	}
	c, _, _ := s.examine(ctx, tx, *n) // a missing table fails the queries after it
	_, err = tx.ExecContext(ctx, "ROLLBACK TO examine")
	return c == current, err
}

func (s Schema) runStatements(ctx context.Context, db Querier, n Namespace, named string) (refusal error) {
	for _, statement := range append(sharedStatements(n, named != ""), s.Statements(n)...) {
		switch _, err := db.ExecContext(ctx, n.Expand(statement)); {
		case err == nil || classify(err) == duplicate:
		case n.Dialect == MySQL && (classify(err) == denied || refusal != nil && !Transient(err)):
			// MySQL refuses even a CREATE that has nothing to do. A later statement may still mend a row.
			refusal = cmp.Or(refusal, err)
		default:
			return err
		}
	}
	if refusal != nil {
		return refusal
	}
	_, err := db.ExecContext(ctx, n.Expand(s.recordVersion(n)))
	return err
}
