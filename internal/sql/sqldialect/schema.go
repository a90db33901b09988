package sqldialect

import (
	"fmt"
	"slices"
	"strings"

	"github.com/holdfast-lock/holdfast/store"
)

// versionTable has a row for each [Schema] in its namespace.
const versionTable = "holdfast_schema"

// Schema describes a set of tables: those of the locks, the stamps or the sales.
// Its statements and queries are passed through [Namespace.Expand].
type Schema struct {
	// Name is the key of its row in holdfast_schema.
	Name string
	// Version rises with a change that earlier releases must not work with. A release
	// refuses a version above its own, and upgrades from one below.
	Version int
	// Tables are in use at this version. The first is in every version, and shows where the set is.
	Tables []Table
	// Statements bring any earlier version, or an empty database, up to date.
	// So each must be harmless to repeat: see [Namespace.AddColumn].
	Statements func(Namespace) []string
	// Optional, if set, is a query that returns a row once the tables have the additions
	// that work can go on without. See [Namespace.Outdated].
	Optional func(Namespace) string
	// Disposable tables are created again if only some are missing. Others hold records that
	// belong together, and an empty table would hide that one was lost.
	Disposable bool
	// CheckServer, if set, may refuse a server before any table is made in it.
	CheckServer func(Server) error
}

// Table is one table of a [Schema].
type Table struct {
	Name string
	// Rights are what its users need, such as "SELECT, INSERT".
	Rights string
	// Newest, if set, is the column that an upgrade adds last.
	Newest string
	// Only, if set, is the one dialect that has the table.
	Only Dialect
	// NeverEmpty marks a table that is damaged if it has no row.
	NeverEmpty bool
	// Optional marks a table that work can go on without, and that [Schema.Optional] reads.
	Optional bool
	// Functions are the PostgreSQL functions that its users call.
	Functions []string
}

func (s Schema) tablesIn(d Dialect) []Table {
	return slices.DeleteFunc(slices.Clone(s.Tables), func(t Table) bool { return t.Only != 0 && t.Only != d })
}

// AddColumn returns statements that add a column unless the table has it. In MySQL,
// definition may go on with further clauses of ALTER TABLE.
func (n Namespace) AddColumn(table, column, definition string) []string {
	alter := "ALTER TABLE " + n.Table(table) + " ADD COLUMN " + n.Pick("IF NOT EXISTS ", "", "") + column + " " + definition
	if n.Dialect != MySQL {
		return []string{alter} // SQLite has no condition for it, so the error is ignored
	}
	schema := "DATABASE()"
	if n.Schema != "" {
		schema = literal(n.Schema)
	}
	return []string{
		"SET @holdfast_upgrade = (SELECT IF(count(*) = 0, " + literal(alter) + ", 'DO 0')\n  FROM information_schema.columns WHERE table_schema = " +
			schema + " AND table_name = '" + table + "' AND column_name = '" + column + "')",
		"PREPARE holdfast_upgrade FROM @holdfast_upgrade",
		"EXECUTE holdfast_upgrade",
		"DEALLOCATE PREPARE holdfast_upgrade",
	}
}

// literal makes a string of text, which has no backslash.
func literal(text string) string { return "'" + strings.ReplaceAll(text, "'", "''") + "'" }

// statements record the version last, since MySQL commits each CREATE by itself.
func (s Schema) statements(n Namespace) []string {
	return append(s.Statements(n), s.recordVersion(n))
}

func (s Schema) recordVersion(n Namespace) string {
	return fmt.Sprintf("INSERT INTO {schema}holdfast_schema (name, version) VALUES ('%s', %d)\n ", s.Name, s.Version) +
		n.OnConflict("name") + "version = " + n.Greatest("holdfast_schema.version", n.Inserted("version"))
}

// sharedStatements makes what all sets of tables share.
func sharedStatements(n Namespace, named bool) (statements []string) {
	switch {
	case named && n.Dialect == Postgres: // IF NOT EXISTS would need the right to create one
		statements = []string{"DO " + DollarQuote + " BEGIN\n  IF to_regnamespace(" + literal(n.Quote(n.Schema)) + ") IS NULL THEN CREATE SCHEMA " +
			n.Quote(n.Schema) + "; END IF;\nEND " + DollarQuote}
	case named:
		statements = []string{"CREATE DATABASE IF NOT EXISTS " + n.Quote(n.Schema)}
	}
	return append(statements, "CREATE TABLE IF NOT EXISTS {schema}holdfast_schema (\n  name "+n.Text(64)+
		" NOT NULL PRIMARY KEY,\n  version integer NOT NULL\n)"+n.TableOptions())
}

// Script returns the SQL that creates or upgrades sets of tables, and grants each of users
// the rights to use them. Without a named schema they go where the session creates tables.
func Script(d Dialect, named string, users []string, schemas ...Schema) (string, error) {
	switch {
	case d < Postgres || d > SQLite:
		return "", store.Invalid("no SQL dialect has the number %d: use Postgres, MySQL or SQLite", d)
	case d == SQLite && named != "":
		return "", errNoSchemas
	case d == SQLite && len(users) > 0:
		return "", store.Invalid("SQLite has no users to grant rights to")
	case named != "":
		if err := CheckSchemaName(named); err != nil {
			return "", err
		}
	}
	n := Namespace{Server: Server{Dialect: d}, Schema: named}
	statements := sharedStatements(n, named != "")
	for _, s := range schemas {
		statements = append(statements, s.statements(n)...)
	}
	parts := []string{n.Expand(strings.Join(statements, ";\n\n") + ";\n")}
	for _, user := range users {
		if user == "" || strings.Contains(user, "\x00") {
			return "", store.Invalid("%q is not the name of a user", user)
		}
		parts = append(parts, grants(n, user, schemas))
	}
	return strings.Join(parts, "\n"), nil
}

func grants(n Namespace, user string, schemas []Schema) string {
	account := n.Quote(user)
	if at := strings.LastIndex(user, "@"); at > 0 && n.Dialect == MySQL {
		account = n.Quote(user[:at]) + "@" + n.Quote(user[at+1:])
	}
	var out strings.Builder
	grant := func(rights, object string) { fmt.Fprintf(&out, "GRANT %s ON %s TO %s;\n", rights, object, account) }
	if n.Dialect == Postgres && n.Schema != "" {
		grant("USAGE", "SCHEMA "+n.Quote(n.Schema))
	}
	grant("SELECT", n.Table(versionTable))
	for _, s := range schemas {
		for _, t := range s.tablesIn(n.Dialect) {
			grant(t.Rights, n.Table(t.Name))
			for _, function := range t.Functions {
				if n.Dialect == Postgres {
					grant("EXECUTE", "FUNCTION "+n.Table(function))
				}
			}
		}
	}
	return out.String()
}
