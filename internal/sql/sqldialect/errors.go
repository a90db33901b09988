package sqldialect

import (
	"context"
	"crypto/tls"
	"database/sql"
	"database/sql/driver"
	"errors"
	"io"
	"net"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

type kind int

const (
	final     kind = iota
	outage         // the server is down or full, or the connection is broken
	readOnly       // the server is not the primary, or not yet
	conflict       // another transaction won
	missing        // no such table, column or function
	duplicate      // the column or index exists
	denied         // the user lacks a right
)

// Transient reports whether time may cure err: an outage, or a conflict with
// another transaction.
func Transient(err error) bool {
	k := classify(err)
	return k == outage || k == readOnly || k == conflict
}

// ReadOnly reports whether a server refused a write because it is not the primary.
func ReadOnly(err error) bool { return classify(err) == readOnly }

// Missing reports whether a statement needed a table, a column or a function that
// does not exist, or err is [ErrMissing].
func Missing(err error) bool { return classify(err) == missing }

// ErrMissing is for a caller that finds a part of its schema gone, such as a row.
var ErrMissing = errors.New("a part of the schema is missing")

type (
	postgresError interface {
		error
		SQLState() string
	}
	sqliteError interface {
		error
		Code() int
	}
)

// The MySQL driver's error type has no method that gives its number.
var mysqlNumber = regexp.MustCompile(`(?:^|: )Error (\d{4})[ :]`)

func classify(err error) kind {
	if err == nil {
		return final
	}
	var (
		postgres  postgresError
		sqlite    sqliteError
		untrusted *tls.CertificateVerificationError
		network   net.Error
	)
	text := err.Error()
	if errors.Is(err, ErrMissing) {
		return missing
	}
	if errors.As(err, &postgres) {
		return postgresKind(postgres.SQLState(), text)
	}
	if match := mysqlNumber.FindStringSubmatch(text); match != nil {
		number, _ := strconv.Atoi(match[1])
		return mysqlKind(number)
	}
	if errors.As(err, &untrusted) {
		return final
	}
	if errors.As(err, &sqlite) && slices.Contains(sqliteOutages, sqlite.Code()&0xff) {
		return outage
	}
	if errors.As(err, &network) {
		return outage
	}
	if slices.ContainsFunc(connectionErrors, func(target error) bool { return errors.Is(err, target) }) {
		return outage
	}
	for _, known := range messages {
		if strings.Contains(text, known.text) {
			return known.kind
		}
	}
	return final
}

// sqliteOutages are NOMEM, INTERRUPT, IOERR, FULL and PROTOCOL.
var sqliteOutages = []int{7, 9, 10, 13, 15}

var connectionErrors = []error{driver.ErrBadConn, sql.ErrConnDone, io.EOF, io.ErrUnexpectedEOF, net.ErrClosed, context.Canceled}

// messages are SQLite's own words, which its drivers all pass on, and those of
// errors that only a driver's package could name.
var messages = []struct {
	text string
	kind kind
}{
	{"database is locked", conflict},
	{"database table is locked", conflict},
	{"no such table", missing},
	{"no such column", missing},
	{"duplicate column name", duplicate},
	{"readonly database", denied},
	{"invalid connection", outage},
	{"conn closed", outage},
	{"read only connection", readOnly},
}

func postgresKind(state, text string) kind {
	switch state {
	case "40001", "40P01", "55P03":
		return conflict
	case "42P01", "42703", "42883", "3F000":
		return missing
	case "42501":
		return denied
	case "25006":
		return readOnly
	case "25P02", "25P03": // a session that was left in a failed or stalled transaction
		return outage
	case "08P01": // PgBouncer's code for everything
		if strings.Contains(text, "authentication failed") || strings.Contains(text, "no such ") {
			return final
		}
	}
	// Connections, resources, operator intervention and I/O.
	if slices.Contains([]string{"08", "53", "57", "58"}, state[:min(2, len(state))]) {
		return outage
	}
	return final
}

func mysqlKind(number int) kind {
	switch number {
	case 1020, 1205, 1213, 1412, 1615: // changed since read, lock timeout, deadlock, table altered
		return conflict
	case 1467: // "failed to read auto-increment value": MariaDB's words for a deadlock on the counter's lock
		return conflict
	case 1054, 1146:
		return missing
	case 1060, 1061:
		return duplicate
	case 1044, 1142, 1143:
		return denied
	case 1021, 1037, 1038, 1040, 1041, 1114, 1203, 1226, 1461, // out of disk, memory, connections or statements
		1047, 1053, 1152, 1158, 1159, 1160, 1161, 1180, 1317, 1927, 1969, 3024, 4031: // stopping, or cut off
		return outage
	case 1290, 1792, 1836:
		return readOnly
	}
	return final
}
