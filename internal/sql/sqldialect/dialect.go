// Package sqldialect holds what differs between PostgreSQL, MySQL (and MariaDB)
// and SQLite. It works through database/sql and imports no driver.
package sqldialect

import (
	"strconv"
	"strings"
)

// Dialect is a family of databases.
type Dialect int

// The dialects. MariaDB speaks MySQL.
const (
	Postgres Dialect = iota + 1
	MySQL
	SQLite
)

// Pick returns the one of its arguments that belongs to d.
func (d Dialect) Pick(postgres, mysql, sqlite string) string {
	switch d {
	case Postgres:
		return postgres
	case MySQL:
		return mysql
	case SQLite:
		return sqlite
	}
	return ""
}

func (d Dialect) String() string { return d.Pick("PostgreSQL", "MySQL", "SQLite") }

// Rebind turns every ? in query into the dialect's placeholder.
func (d Dialect) Rebind(query string) string {
	if d != Postgres {
		return query
	}
	var out strings.Builder
	for n := 1; ; n++ {
		before, after, found := strings.Cut(query, "?")
		out.WriteString(before)
		if !found {
			return out.String()
		}
		out.WriteString("$" + strconv.Itoa(n))
		query = after
	}
}

// List returns n copies of item with commas between, such as "(?,?),(?,?)".
func List(item string, n int) string {
	return strings.TrimSuffix(strings.Repeat(item+",", n), ",")
}

// Now is an expression for the database's clock, in microseconds since 1970,
// whatever the session's time zone. MySQL and SQLite read it when the statement
// starts, so after a wait for a lock it is behind; SQLite counts milliseconds.
func (d Dialect) Now() string {
	return d.Pick(
		"(date_part('epoch', clock_timestamp()) * 1000000)::bigint",
		"TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6))",
		"(CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER) * 1000)",
	)
}

// Bytes is the type of a column of up to size bytes that are compared exactly.
// Its values are passed as []byte.
func (d Dialect) Bytes(size int) string {
	return d.Pick("bytea", "VARBINARY("+strconv.Itoa(size)+")", "BLOB")
}

// Text is like [Dialect.Bytes] for strings, which are easier for people to
// query. PostgreSQL refuses a NUL in them.
func (d Dialect) Text(size int) string {
	return d.Pick(`text COLLATE "C"`, d.Bytes(size), "TEXT")
}

// TableOptions ends a CREATE TABLE, so that the table has transactions.
func (d Dialect) TableOptions() string { return d.Pick("", " ENGINE=InnoDB ROW_FORMAT=DYNAMIC", "") }

// ForUpdate ends a SELECT that locks its rows. SQLite locks the whole database
// at a transaction's first write instead.
func (d Dialect) ForUpdate() string { return d.Pick(" FOR UPDATE", " FOR UPDATE", "") }

// ForShare ends a SELECT that keeps its rows from changing. It also sees past the
// transaction's snapshot. In SQLite, a transaction that writes has the database to itself.
func (d Dialect) ForShare() string { return d.Pick(" FOR SHARE", " LOCK IN SHARE MODE", "") }

// KeepExisting ends an INSERT so that it skips rows whose key is taken. column
// is any column of the table. Unlike INSERT IGNORE, it hides no other error.
func (d Dialect) KeepExisting(column string) string {
	if d == MySQL {
		return " ON DUPLICATE KEY UPDATE " + column + " = " + column
	}
	return " ON CONFLICT DO NOTHING"
}

// OnConflict follows an INSERT and precedes the assignments to make to a row
// whose key, a list of columns, is taken. See [Dialect.Inserted].
func (d Dialect) OnConflict(key string) string {
	if d == MySQL {
		return " ON DUPLICATE KEY UPDATE "
	}
	return " ON CONFLICT (" + key + ") DO UPDATE SET "
}

// Inserted is, after [Dialect.OnConflict], the value that column was to be given.
func (d Dialect) Inserted(column string) string {
	if d == MySQL {
		return "VALUES(" + column + ")"
	}
	return "excluded." + column
}

// Greatest is the larger of two expressions.
func (d Dialect) Greatest(a, b string) string {
	return d.Pick("GREATEST", "GREATEST", "max") + "(" + a + ", " + b + ")"
}

// AsyncCommit is an expression that lets the PostgreSQL transaction which evaluates it
// commit without waiting for the disk or the standbys.
const AsyncCommit = "set_config('synchronous_commit', 'off', true)"
