package sqlfence

import (
	"context"
	"database/sql"
	"fmt"
	"time"

	"github.com/holdfast-lock/holdfast/internal/sql/sqldialect"
)

// longestSweepGap is how often a guard in use looks for expired stamps.
const longestSweepGap = time.Minute

// expiry is an expression for when a stamp that is used now expires. It moves in steps of
// an eighth of the retention, so that most stamps leave the column and its index as they are.
func (s stamper) expiry() string {
	step := s.retention.Microseconds() / 8
	return fmt.Sprintf("({now} %s %d + 10) * %[2]d", s.Pick("/", "DIV", "/"), step)
}

// expiresSoon is a condition for a stamp that would not last for the retention from now.
func (s stamper) expiresSoon() string {
	if s.Outdated != nil {
		return "1 = 0"
	}
	return fmt.Sprintf("expires < {now} + %d", s.retention.Microseconds())
}

// sweepIfDue deletes a page of expired stamps. A guard has no goroutine, so its callers
// take turns. A failure only leaves the rows for the next sweep.
func (s stamper) sweepIfDue(ctx context.Context) {
	due := s.nextSweep.Load()
	if s.Outdated != nil || due != nil && time.Now().Before(*due) {
		return
	}
	next := time.Now().Add(min(longestSweepGap, s.retention))
	if !s.nextSweep.CompareAndSwap(due, &next) {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, time.Second) // a paused holder may have a row locked
	defer cancel()
	if full, err := s.sweep(ctx); full && err == nil {
		s.nextSweep.Store(nil)
	}
}

func (s stamper) sweep(ctx context.Context) (full bool, err error) {
	// A stamp from before the column existed has no expiry, and may be in use. It is given one.
	var expired, undated []any
	const overdue = "SELECT name, expires FROM {schema}holdfast_fences WHERE expires < (SELECT {now}) ORDER BY expires LIMIT ?"
	err = sqldialect.Each(ctx, s.conn, s.Expand(overdue), []any{namesPerStatement}, func(rows *sql.Rows) error {
		var name []byte
		var expires int64
		err := rows.Scan(&name, &expires)
		if expires == 0 {
			undated = append(undated, name)
		} else {
			expired = append(expired, name)
		}
		return err
	})
	change := func(names []any, statement string) {
		if err == nil && len(names) > 0 {
			_, err = s.conn.ExecContext(ctx, s.Expand(statement+" AND name IN ("+sqldialect.List("?", len(names))+")"), names...)
		}
	}
	change(undated, "UPDATE {schema}holdfast_fences SET expires = "+s.expiry()+" WHERE expires = 0")
	change(expired, "DELETE FROM {schema}holdfast_fences WHERE expires < {now}")
	return len(expired)+len(undated) == namesPerStatement, err
}
