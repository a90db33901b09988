package doctor

import (
	"context"
	"database/sql"
	"fmt"

	"github.com/holdfast-lock/holdfast/internal/drivers/sqlurl"
	"github.com/holdfast-lock/holdfast/internal/sql/fencetables"
	"github.com/holdfast-lock/holdfast/internal/sql/locktables"
	"github.com/holdfast-lock/holdfast/internal/sql/sqldialect"
	"github.com/holdfast-lock/holdfast/store"
	"github.com/holdfast-lock/holdfast/storeurl"
)

const runSchemaScript = "have the database's owner run the SQL that `holdfast schema` prints"

func examineSQL(ctx context.Context, rawURL string, r *Report) error {
	client, err := storeurl.Open(ctx, rawURL) // judges the URL
	if err != nil {
		return err
	}
	_ = client.Close() // it has not connected
	schema, table := "", locktables.Default
	db, err := sqlurl.Open(rawURL, sqlurl.Text("schema", &schema), sqlurl.Text("table", &table), sqlurl.Text("poll", new(string)))
	if err != nil {
		return err
	}
	defer db.Close()

	d, err := sqlStep(ctx, func(ctx context.Context) (sqldialect.Dialect, error) { return sqldialect.Detect(ctx, db) })
	if err != nil {
		r.fail("connection", "no usable answer", err, "check that the server is up, its address or path, the database's name, the password and the TLS settings")
		return nil
	}
	r.ok("connection", fmt.Sprintf("the database speaks %v", d))
	writable := true
	for _, check := range sqlChecks[d] {
		if r.runSQLCheck(ctx, db, check) && check.name == roleCheck {
			writable = false
		}
	}
	if writable && r.examineTables(ctx, db, schema, table) {
		r.tryLocks(ctx, rawURL)
	}
	return nil
}

// examineTables creates the table of locks, as the trial would, and reports whether it works.
func (r *Report) examineTables(ctx context.Context, db *sql.DB, schema, table string) bool {
	switch n, err := sqlStep(ctx, sqldialect.NewDatabase(db, locktables.Schema(table), schema).Ready); {
	case err != nil:
		r.fail("table", table+" cannot be used", err, "see \"Schema and rights\" in docs/reference/sql.md")
		return false
	case n.Outdated != nil:
		r.warn("table", n.Table(table)+" is from an earlier release"+n.Pick(": a failover or a restore can repeat fences", ": processes take turns to lock", ""), runSchemaScript)
	default:
		r.ok("table", "the locks are in "+n.Table(table))
	}
	// Not every user of locks has stamps, or may read them.
	if n, err := sqlStep(ctx, func(ctx context.Context) (sqldialect.Namespace, error) {
		n, _, err := sqldialect.NewDatabase(db, fencetables.Schema, schema).Find(ctx)
		return n, err
	}); err == nil && n.Outdated != nil {
		r.warn("stamps", n.Table("holdfast_fences")+" is from an earlier release: stamps never expire", runSchemaScript)
	}
	return true
}

// sqlStep is a [step] that marks an outage as one.
func sqlStep[T any](ctx context.Context, f func(context.Context) (T, error)) (T, error) {
	value, err := step(ctx, f)
	if sqldialect.Transient(err) {
		err = store.Unavailable(err)
	}
	return value, err
}

func (r *Report) runSQLCheck(ctx context.Context, db *sql.DB, check sqlCheck) (found bool) {
	found, err := sqlStep(ctx, func(ctx context.Context) (bool, error) { return check.detect(ctx, db) })
	switch {
	case err != nil:
		r.warn(check.name, "could not be checked: "+err.Error(), "ask the database's administrator")
	case !found:
		r.ok(check.name, check.okDetail)
	case check.status == Failed:
		r.fail(check.name, check.badDetail, nil, check.mend)
	default:
		r.warn(check.name, check.badDetail, check.mend)
	}
	return found && err == nil
}
