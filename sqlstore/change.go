package sqlstore

import (
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/holdfast-lock/holdfast/internal/sql/sqldialect"
	"github.com/holdfast-lock/holdfast/store"
)

// change is an update to one claim's row, and its outcome.
type change struct {
	*store.Claim
	// seq keeps the update from a later row of the same claim, which an INSERT
	// that arrives late can make.
	seq   int64
	lease time.Duration
	// tombstoneTTL, if set, keeps the row for that long after it expires, in its column linger.
	tombstoneTTL time.Duration

	sent time.Time
	err  error
}

// update moves rows that have not expired, and are not past it, to a state and
// their new leases. It returns how many there were.
func (s session) update(changes []*change, to state) (int, error) {
	args, sent := []any{int(to), int(to)}, time.Now()
	for _, c := range changes {
		c.sent = sent
		args = append(args, c.ID, leaseMicros(c.lease))
	}
	for _, c := range changes {
		args = append(args, c.ID, c.seq)
	}
	expires := "{now} + CASE id" + strings.Repeat(" WHEN ? THEN ?", len(changes)) + " ELSE linger END"
	if to == held {
		// A grant only grows: MySQL reads its clock before it waits for a row, so this
		// may follow a later renewal. And it always grows, or MySQL would not count the row.
		expires = s.Greatest("expires + 1", expires)
	}
	// since comes first. In MySQL an assignment sees those before it, so it would find state changed already.
	return changed(s.exec("UPDATE "+s.byID()+" SET since = CASE WHEN state = 1 AND ? = 2 THEN {now} ELSE since END, state = ?, expires = "+expires+
		" WHERE ("+repeat("id = ? AND ticket <= ?", " OR ", len(changes))+") AND state <= ? AND expires > {now}", append(args, int(to))...))
}

// prolong gives rows their leases, in state to, and fails the other changes with ErrLost.
func (s session) prolong(changes []*change, to state) error {
	if len(changes) == 0 {
		return nil
	}
	found, err := s.update(changes, to)
	switch {
	case err != nil || found == len(changes):
		return err
	case found == 0:
		fail(changes, store.ErrLost)
		return nil
	}
	// MySQL cannot say which rows it found. Losses are rare, so halving is cheap.
	half := len(changes) / 2
	return errors.Join(s.prolong(changes[:half], to), s.prolong(changes[half:], to))
}

// end ends claims by calling write, which returns how many rows it found, and
// fails those that had none with ErrLost.
func (s session) end(changes []*change, write func() (int, error)) error {
	if len(changes) == 0 {
		return nil
	}
	var present []string
	if len(changes) > 1 {
		condition, args := hasID(idsOf(changes))
		var err error
		if present, err = query(s, "SELECT id FROM "+s.byID()+" WHERE "+condition+" AND expires > {now}", args, scanText); err != nil {
			return err
		}
	}
	found, err := write()
	if found < len(changes) {
		loseAllBut(changes, present)
	}
	return err
}

// longestUnsynced is the longest lease whose release need not wait for the disk.
//
// A crash may undo such a release, and the name then stays taken until its lease ends, as if the
// holder had crashed. It cannot undo the release and keep a later grant: that waits for the
// disk, and the log is written in order.
const longestUnsynced = time.Minute

// leave deletes rows that have not expired, and fails the other changes with ErrLost.
func (s session) leave(changes []*change) error {
	if len(changes) == 0 {
		return nil
	}
	if slices.ContainsFunc(changes, func(c *change) bool { return grantLease(c.Claim) > longestUnsynced }) {
		return s.deleteLive(changes)
	}
	return s.withoutSync(func(s session) error { return s.deleteLive(changes) })
}

func (s session) deleteLive(changes []*change) error {
	const isLive = "expires > {now} AND linger = 0"
	if !s.hasReturning() {
		return s.end(changes, func() (int, error) { return s.delete(idsOf(changes), isLive) })
	}
	match, args := hasID(idsOf(changes))
	statement := "DELETE FROM {table} WHERE " + match + " AND " + isLive
	if s.Dialect == Postgres {
		statement, args = s.leaveCall(changes)
	}
	if len(changes) == 1 { // a count is quicker to get than rows
		return s.end(changes, func() (int, error) { return changed(s.exec(statement, args...)) })
	}
	// MariaDB allows no FORCE INDEX beside RETURNING. This setting also keeps it from scanning the table.
	statement = s.Pick("", "SET STATEMENT sql_safe_updates = 1 FOR ", "") + statement + s.Pick("", " RETURNING id", " RETURNING id")
	deleted, err := query(s, statement, args, scanText)
	loseAllBut(changes, deleted)
	return err
}

// addTombstones makes the rows of claims, new or not, stay for their tombstoneTTL after
// they expire. An INSERT that arrives late then finds its id taken.
func (s session) addTombstones(changes []*change) error {
	if len(changes) == 0 {
		return nil
	}
	var args []any
	for _, c := range changes {
		args = insertArgs(append(args, leaseMicros(c.tombstoneTTL)), c.Claim)
	}
	_, err := s.exec(insert+") VALUES "+sqldialect.List("(3, {now}, ?, ?, ?, ?, ?, ?, ?, ?, {now})", len(changes))+
		s.OnConflict("id")+"state = 3, linger = "+s.Inserted("linger"), args...)
	return err
}

// isDead holds for a row that has no more use.
const isDead = "expires + linger <= {now}"

// delete removes those of the rows for which condition holds, and counts them.
func (s session) delete(ids []string, condition string) (deleted int, err error) {
	slices.Sort(ids)
	for ids := range slices.Chunk(ids, batchSize) {
		match, args := hasID(ids)
		n, err := changed(s.exec(s.Pick("DELETE", "DELETE {table}", "DELETE")+" FROM "+s.byID()+" WHERE "+match+" AND "+condition, args...))
		if deleted += n; err != nil {
			return deleted, err
		}
	}
	return deleted, nil
}

func idsOf(changes []*change) []string {
	return collect(changes, func(c *change) string { return c.ID })
}

func fail(changes []*change, err error) {
	for _, c := range changes {
		c.err = err
	}
}

func loseAllBut(changes []*change, ids []string) {
	for _, c := range changes {
		if !slices.Contains(ids, c.ID) {
			c.err = store.ErrLost
		}
	}
}
