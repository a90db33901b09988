package sqlstore

import (
	"crypto/rand"
	"sync/atomic"
	"time"

	"github.com/holdfast-lock/holdfast/internal/sql/locktables"
	"github.com/holdfast-lock/holdfast/internal/sql/sqldialect"
)

// longestCounterLag is how far MySQL's counter may be behind the clock. A failover takes longer.
const longestCounterLag = 250 * time.Millisecond

// mysqlCounter keeps AUTO_INCREMENT up with the clock, for the reason that
// [locktables.ClockSeq] gives. The other databases do so as they assign a sequence number.
type mysqlCounter struct{ latest atomic.Pointer[advance] }

// advance records that the counter was past floor, at a time after sent.
type advance struct {
	floor int64
	sent  time.Time
}

// invalidate makes the next join advance the counter.
func (c *mysqlCounter) invalidate() { c.latest.Store(nil) }

// floor returns a sequence number that the counter has passed. One assigned from now on
// is higher, unless the counter is set back.
func (c *mysqlCounter) floor(db session) (int64, error) {
	if db.Dialect != MySQL {
		return 0, nil
	}
	if latest := c.latest.Load(); latest != nil && time.Since(latest.sent) < longestCounterLag {
		return latest.floor, nil
	}
	next := &advance{sent: time.Now()}
	err := sqldialect.RetryConflicts(db.ctx, func() (err error) {
		next.floor, err = db.advanceCounter()
		return err
	})
	if err != nil {
		return 0, err
	}
	c.latest.Store(next)
	return next.floor, nil
}

// advanceCounter inserts a row with the clock's sequence number and rolls it back. Only an INSERT
// moves the counter without the right to ALTER, and a rollback does not undo that. The row
// has no name, so a client that freezes here holds up no lock.
func (s session) advanceCounter() (seq int64, err error) {
	tx, err := s.conn.BeginTx(s.ctx, nil)
	if err != nil {
		return 0, err
	}
	defer func() { _ = tx.Rollback() }() // it fails only with its connection
	result, err := tx.ExecContext(s.ctx, s.expand(
		"INSERT INTO {table} (ticket, id, name, shared, max_holders, state, since, expires, host, pid, label) "+
			"VALUES ("+locktables.ClockSeq(MySQL)+", '~"+rand.Text()+"', '', 0, 1, 3, 0, 0, '', 0, '')"))
	if err != nil {
		return 0, err
	}
	return result.LastInsertId()
}
