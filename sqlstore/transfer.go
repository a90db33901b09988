package sqlstore

import (
	"cmp"
	"context"

	"github.com/holdfast-lock/holdfast/internal/interrupt"
	"github.com/holdfast-lock/holdfast/store"
)

// Transfer implements [store.HandOffStore]. The row keeps its sequence number, and so its place and its fences.
func (s *lockTable) Transfer(ctx context.Context, c *store.Claim, from string) (store.State, error) {
	return interrupt.Call(ctx, func() (store.State, error) {
		var seqs []int64
		renewal := &change{Claim: c, seq: anySeq, lease: grantLease(c)}
		err := s.connect(ctx, usualTimeouts, func(db session) (err error) {
			// A waiter may pass a released row as soon as that expires. So the row is first made
			// renewable and only then prolonged, which fails if it expired before that had committed.
			if err = db.reassign(c, from); err != nil {
				return err
			}
			if seqs, err = query(db, "SELECT ticket FROM {table} WHERE id = ?", []any{c.ID}, scanInt); err != nil {
				return err
			}
			return db.prolong([]*change{renewal}, held)
		})
		if err != nil || renewal.err != nil || len(seqs) == 0 {
			return store.State{}, cmp.Or(err, store.ErrLost)
		}
		s.claims.adopt(c, seqs[0])
		return granted(seqs[0], renewal.sent, c.TTL), nil
	})
}

// reassign gives c the row of the exclusive grant from, if that has not expired. It adds no time.
func (s session) reassign(c *store.Claim, from string) error {
	assignments := "id = ?, host = ?, pid = ?, label = ?, state = 2, since = {now}, linger = 0, expires = " +
		s.Pick("LEAST", "LEAST", "min") + "(expires, {now} + ?)"
	args := []any{c.ID, []byte(c.Owner.Host), c.Owner.PID, []byte(c.Owner.Label), leaseMicros(grantLease(c))}
	if s.Outdated == nil {
		assignments, args = assignments+", at_least = ?", append(args, c.Keep.Microseconds())
	}
	condition, args := "id = ? AND name = ? AND max_holders = 1 AND state > 1 AND expires > {now}", append(args, from, []byte(c.Name))
	if s.Dialect == MySQL {
		// A new id moves the row within the index of lines, where a rival's search could
		// pass both its places. So the move takes the mutexes that a new row does.
		lockingZero, stripes := s.lockMutexes([]*store.Claim{c})
		condition, args = condition+" AND "+lockingZero+" = 0", append(args, stripes...)
	}
	_, err := s.exec("UPDATE "+s.byID()+" SET "+assignments+" WHERE "+condition, args...)
	return s.blameMutexes(err)
}
