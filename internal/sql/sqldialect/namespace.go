package sqldialect

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/holdfast-lock/holdfast/store"
)

// DollarQuote surrounds a PostgreSQL string that holds a schema's name. No such name contains it.
const DollarQuote = "$holdfast$"

// Namespace is where a set of tables is, and how to address it.
//
// Every statement names its tables in full. Otherwise PostgreSQL's search_path, which
// differs between roles, or MySQL's USE, could lead two sessions to two tables.
type Namespace struct {
	Server
	// Schema is PostgreSQL's schema or MySQL's database. It is empty on SQLite, and in
	// a script that leaves the choice to the session that runs it.
	Schema string
	// Outdated is why the tables, which work, could not be given what [Schema.Optional] looks for.
	Outdated error
}

// CheckSchemaName refuses what cannot be the name of a schema.
func CheckSchemaName(name string) error {
	const longest = 63
	if name == "" || len(name) > longest || !utf8.ValidString(name) || strings.ContainsFunc(name, unicode.IsControl) ||
		strings.ContainsAny(name, `?{}\`) || strings.Contains(name, "$holdfast") {
		return store.Invalid(`the schema name %q must be 1 to %d bytes of text without ? { } \ or $holdfast`, name, longest)
	}
	return nil
}

// Quote makes an identifier of name.
func (d Dialect) Quote(name string) string {
	quote := d.Pick(`"`, "`", `"`)
	return quote + strings.ReplaceAll(name, quote, quote+quote) + quote
}

// Table returns the full name of a table.
func (n Namespace) Table(name string) string {
	if n.Schema == "" {
		return name
	}
	return n.Quote(n.Schema) + "." + name
}

// Expand finishes a statement: ? becomes the dialect's placeholder, {now} becomes
// [Dialect.Now], and {schema} before a table's name makes that its full name.
func (n Namespace) Expand(statement string) string {
	return strings.ReplaceAll(strings.ReplaceAll(n.Rebind(statement), "{now}", n.Now()), "{schema}", n.Table(""))
}

// Isolation is the level for a transaction that begins by locking a row, and must then
// see all that was committed before it got that lock.
//
// That is READ COMMITTED, where MySQL locks no gaps either. But MySQL refuses to write at
// that level when it logs statements. REPEATABLE READ then serves, since InnoDB takes
// its snapshot at the first read that does not lock.
func (n Namespace) Isolation() sql.IsolationLevel {
	switch {
	case n.Dialect == SQLite:
		return sql.LevelDefault
	case n.logsStatements():
		return sql.LevelRepeatableRead
	}
	return sql.LevelReadCommitted
}

// Locate returns where the tables of s are, or are to be created. named, unless empty, is
// the schema that the user chose. It only reads, and does no harm to an open transaction.
func (s Schema) Locate(ctx context.Context, query Query, named string) (n Namespace, err error) {
	if n.Server, err = identify(ctx, query); err != nil {
		return n, err
	}
	if err = n.checkSupported(); err == nil && s.CheckServer != nil {
		err = s.CheckServer(n.Server)
	}
	switch {
	case err != nil:
		return n, err
	case n.Dialect == Postgres:
		n.Schema, err = s.locateInPostgres(ctx, query, named)
	case n.Dialect == SQLite && named != "":
		return n, errNoSchemas
	case n.Dialect == SQLite:
		return n, nil
	case named != "":
		n.Schema = named
	default:
		err = query(ctx, "SELECT COALESCE(DATABASE(), '')", nil, func(row Row) error { return row.Scan(&n.Schema) })
	}
	if err == nil && n.Schema == "" {
		err = errors.New("the session has no " + n.Pick("schema on its search_path", "database", "") + " to create tables in: name a schema")
	}
	if err != nil {
		return n, err
	}
	return n, CheckSchemaName(n.Schema)
}

var errNoSchemas = store.Invalid("SQLite has no schemas to name")

// locateInPostgres looks in the catalog, which shows every role the tables of all schemas.
// Going by the search_path would give each role that owns a schema its own locks.
func (s Schema) locateInPostgres(ctx context.Context, query Query, named string) (string, error) {
	const catalog = `SELECT c.relname::text, n.nspname::text
		FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace
		WHERE c.relname IN ($1, 'holdfast_schema') AND c.relkind IN ('r', 'p') AND c.relpersistence <> 't'
		UNION ALL SELECT '', COALESCE(pg_catalog.current_schema()::text, '') ORDER BY 2`
	table, schemasOf := s.Tables[0].Name, map[string][]string{}
	err := query(ctx, catalog, []any{table}, func(row Row) error {
		var table, schema string
		err := row.Scan(&table, &schema)
		schemasOf[table] = append(schemasOf[table], schema)
		return err
	})
	if err != nil {
		return "", err
	}
	existing, versions := schemasOf[table], schemasOf[versionTable]
	switch {
	case slices.Contains(existing, named):
		return named, nil
	case len(existing) > 0 && named != "":
		return "", fmt.Errorf("%s is in the schema %q, not in %q, and a second one would not exclude its users: name that schema, or none",
			table, existing[0], named)
	case len(existing) > 1:
		return "", fmt.Errorf("%s is in the schemas %q, whose users do not exclude each other: drop all but one, or name one", table, existing)
	case len(existing) == 1:
		return existing[0], nil
	case len(versions) == 1:
		return cmp.Or(named, versions[0]), nil // beside holdfast's other tables
	}
	return cmp.Or(named, schemasOf[""][0]), nil
}
