// Package locktables defines the tables of package sqlstore.
package locktables

import (
	"embed"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/holdfast-lock/holdfast/internal/sql/sqldialect"
	"github.com/holdfast-lock/holdfast/store"
)

// Default is the name of the table of locks, unless the user chooses another.
const Default = "holdfast_locks"

// Stripes is how many rows MySQL's table of stripes has, numbered from zero. See mysql.sql.
const Stripes = 64 * 64

// ClockSeq is an expression for the sequence number that belongs to the present time.
//
// Fences come from the rows' sequence numbers, and those from a counter. A promoted standby, a
// restored backup or a TRUNCATE sets that counter back, and it would repeat fences. So it is kept
// up with the clock: one number for every 8 µs since 2020. That is faster than a server uses
// them, so the clock is past every number that was lost. Fences stay below 2^53 until 2091.
func ClockSeq(d sqldialect.Dialect) string {
	return "(({now} - 1577836800000000) " + d.Pick("/", "DIV", "/") + " 8)"
}

// scripts have a blank line between statements, and nowhere else. The first creates the table.
//
//go:embed *.sql
var scripts embed.FS

var tableName = regexp.MustCompile(`^[a-z][a-z0-9_]{0,47}$`)

// CheckName refuses what cannot be the name of a table of locks.
func CheckName(table string) error {
	if !tableName.MatchString(table) {
		return store.Invalid("the table name %q must be a lower-case letter, then up to 47 more, digits or underscores", table)
	}
	return nil
}

// Schema describes the table of locks with a name that passes [CheckName], and what belongs to it.
func Schema(table string) sqldialect.Schema {
	functions := []string{table + "_join", table + "_heads", table + "_leave", table + "_advance", table + "_take"}
	return sqldialect.Schema{
		Name:    table,
		Version: 1,
		Tables: []sqldialect.Table{
			{Name: table, Rights: "SELECT, INSERT, UPDATE, DELETE", Functions: functions},
			{Name: table + "_gate", Rights: "SELECT, INSERT, UPDATE", Only: sqldialect.MySQL, NeverEmpty: true},
			{Name: table + "_stripes", Rights: "SELECT, INSERT, UPDATE", Only: sqldialect.MySQL, Optional: true},
		},
		Statements: func(n sqldialect.Namespace) []string { return statements(n, table) },
		Optional: func(n sqldialect.Namespace) string {
			const column = "SELECT count(at_least) FROM {schema}%s WHERE 1 = 0"
			switch n.Dialect {
			case sqldialect.SQLite:
				return fmt.Sprintf(column, table)
			case sqldialect.MySQL:
				return fmt.Sprintf("SELECT ("+column+") FROM {schema}%[1]s_stripes HAVING count(*) >= %d", table, Stripes)
			}
			// Without _advance, and a _join that calls it, the counter does not follow the clock.
			return fmt.Sprintf("SELECT ("+column+`) FROM pg_catalog.pg_proc WHERE proname IN ('%s') AND pronamespace = to_regnamespace(%s)
				HAVING count(*) >= %d AND bool_or(proname LIKE '%%_join' AND prosrc LIKE '%%_advance(%%')`,
				table, strings.Join(functions, "', '"), sqldialect.DollarQuote+n.Quote(n.Schema)+sqldialect.DollarQuote, len(functions))
		},
		Disposable:  true,
		CheckServer: checkServer,
	}
}

func statements(n sqldialect.Namespace, table string) []string {
	script, _ := scripts.ReadFile(n.Pick("postgres.sql", "mysql.sql", "sqlite.sql")) // embedded
	text := strings.NewReplacer("{table}", table, "{clock_seq}", ClockSeq(n.Dialect), "\r", "").Replace(string(script))
	all := strings.Split(strings.TrimSuffix(text, ";\n"), ";\n\n")
	for i, statement := range all {
		// A function must name its table in full, or its caller's search_path would choose one.
		// A script for no particular schema learns the name when it runs.
		if n.Schema == "" && strings.Contains(statement, "CREATE OR REPLACE FUNCTION") {
			all[i] = "DO $do$ BEGIN EXECUTE replace($create$\n" + strings.ReplaceAll(statement, "{schema}", "THIS_SCHEMA.") +
				"\n$create$, 'THIS_SCHEMA', quote_ident(current_schema())); END $do$"
		}
	}
	return slices.Insert(all, 1, n.AddColumn(table, "at_least", "bigint NOT NULL DEFAULT 0")...)
}

// checkServer refuses a server that would not assign sequence numbers in order.
func checkServer(s sqldialect.Server) error {
	least := []int{8}
	if s.IsMariaDB() {
		least = []int{10, 2, 4}
	}
	switch {
	case strings.Contains(s.Version, "-YB-"):
		return s.Unsupported("numbers rows on several nodes, which could each grant one name")
	case s.Dialect == sqldialect.MySQL && !s.AtLeast(least...):
		return s.Unsupported("forgets its counter at a restart: use MySQL 8 or MariaDB 10.2.4, or later")
	}
	return nil
}
