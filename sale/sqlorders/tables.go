package sqlorders

import (
	"context"
	"database/sql"
	"encoding/json"
	"time"

	"github.com/holdfast-lock/holdfast/internal/sql/sqldialect"
)

// tables runs statements on a connection or in a transaction.
type tables struct {
	db sqldialect.Querier
	sqldialect.Namespace
}

func (t tables) exec(ctx context.Context, statement string, args ...any) error {
	_, err := t.db.ExecContext(ctx, t.Expand(statement), args...)
	return err
}

// changeOne reports whether the statement changed a row. For MySQL it must alter a value.
func (t tables) changeOne(ctx context.Context, statement string, args ...any) (bool, error) {
	result, err := t.db.ExecContext(ctx, t.Expand(statement), args...)
	if err != nil {
		return false, err
	}
	rows, err := result.RowsAffected()
	return rows > 0, err
}

// query returns what scan makes of each row.
func query[T any](ctx context.Context, t tables, scan func(*sql.Rows, *T) error, text string, args ...any) (all []T, err error) {
	err = t.EachCommitted(ctx, t.db, t.Expand(text), args, func(row *sql.Rows) error {
		var zero T
		all = append(all, zero)
		return scan(row, &all[len(all)-1])
	})
	return all, err
}

func scanValue[T any](row *sql.Rows, value *T) error { return row.Scan(value) }

// Times go in as UTC text and come out as numbers, so that no setting of a driver
// or a session can shift them.

func (t tables) timeValue(moment time.Time) any {
	if moment.IsZero() {
		return nil
	}
	return moment.UTC().Format(t.Pick("2006-01-02T15:04:05.000Z07:00", "2006-01-02 15:04:05.000", "2006-01-02T15:04:05.000Z07:00"))
}

// timeColumns selects each column for a [millis].
func (t tables) timeColumns(columns ...string) (list string) {
	for _, column := range columns {
		list += ", COALESCE(" + t.Pick(
			"round(date_part('epoch', "+column+") * 1000)::bigint",
			"TIMESTAMPDIFF(MICROSECOND, '1970-01-01', "+column+") DIV 1000",
			"CAST(round((julianday("+column+") - 2440587.5) * 86400000) AS INTEGER)",
		) + ", 0)"
	}
	return list
}

// millis is a time in milliseconds since 1970, or 0 for none.
type millis int64

func millisOf(moment time.Time) int64 {
	if moment.IsZero() {
		return 0
	}
	return moment.UnixMilli()
}

func (m millis) time() time.Time {
	if m == 0 {
		return time.Time{}
	}
	return time.UnixMilli(int64(m)).UTC()
}

// jsonOf returns "" for an empty list.
func jsonOf[T any](list []T) string {
	if len(list) == 0 {
		return ""
	}
	text, _ := json.Marshal(list) // of plain fields
	return string(text)
}

func parseJSON(text string, into any) error {
	if text == "" {
		return nil
	}
	return json.Unmarshal([]byte(text), into)
}
