package sqlstore

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"slices"
	"time"

	"github.com/holdfast-lock/holdfast/store"
)

// abandonedWait is how long Release waits for the flush of an Acquire that gave
// up, before it resorts to a tombstone.
const abandonedWait = 50 * time.Millisecond

// Renew implements [store.Store].
func (s *lockTable) Renew(ctx context.Context, c *store.Claim, ttl, keep time.Duration) (store.State, error) {
	renewal := &change{Claim: c, seq: s.claims.seq(c), lease: max(ttl, keep)}
	if _, err := s.renewals.Do(ctx, renewal); err != nil {
		return store.State{}, err
	}
	return store.State{Since: renewal.sent, TTL: ttl}, renewal.err
}

func (s *lockTable) flushRenewals(ctx context.Context, renewals []*change) {
	p := usualTimeouts
	var pool sql.DBStats
	if s.db.DB != nil {
		pool = s.db.Stats()
	}
	for _, r := range renewals {
		p.stall = min(p.stall, r.TTL/5)
		// If this hangs on the pool's last connection, its retry needs that while the lease lasts.
		// Otherwise it is left to finish, since a new connection to a busy server is slower still.
		if pool.MaxOpenConnections > 0 && pool.InUse+1 >= pool.MaxOpenConnections {
			p.timeout = min(p.timeout, max(r.TTL/3, time.Second))
		}
	}
	s.flush(ctx, p, renewals, func(db session) error { return db.prolong(renewals, held) })
}

// Release implements [store.Store].
func (s *lockTable) Release(ctx context.Context, c *store.Claim, keep time.Duration) error {
	s.claims.withdraw(c)
	release := &change{Claim: c, seq: anySeq, lease: keep}
	if s.tombstones.Needed(ctx, c, abandonedWait) {
		release.tombstoneTTL = c.TTL
	}
	_, err := s.releases.Do(ctx, release)
	if err == nil {
		err = release.err
	}
	if err != nil && !errors.Is(err, store.ErrLost) {
		// A retry would need the record, but may never come.
		time.AfterFunc(c.TTL+usualTimeouts.timeout, func() { s.claims.forget(c, false) })
		return err
	}
	s.claims.forget(c, true)
	if err != nil || keep > 0 || release.tombstoneTTL > 0 {
		s.sweeper.after(keep + release.tombstoneTTL)
	}
	if release.tombstoneTTL > 0 {
		s.sweeper.run(func(ctx context.Context) { s.dropTombstone(ctx, c, keep) })
	}
	return err
}

// dropTombstone removes c's tombstone early, if its acquires turn out to have been only slow.
func (s *lockTable) dropTombstone(ctx context.Context, c *store.Claim, keep time.Duration) {
	if !s.tombstones.AwaitAnswers(ctx, c) {
		return // the tracker keeps c for one TTL, so that a repeated release keeps the tombstone
	}
	s.tombstones.Forget(c)
	_ = s.connect(ctx, usualTimeouts, func(db session) error { // otherwise it goes after its TTL
		_, err := db.exec("UPDATE {table} SET linger = 0 WHERE id = ?", c.ID)
		return err
	})
	s.sweeper.after(keep)
}

func (s *lockTable) flushReleases(ctx context.Context, releases []*change) {
	s.flush(ctx, usualTimeouts, releases, func(db session) error {
		var leaving, staying, needTombstones []*change
		for _, c := range releases {
			if c.tombstoneTTL > 0 {
				needTombstones = append(needTombstones, c)
			}
			if c.tombstoneTTL > 0 || c.lease > 0 {
				staying = append(staying, c)
			} else {
				leaving = append(leaving, c)
			}
		}
		if err := cmp.Or(db.leave(leaving), db.addTombstones(needTombstones)); err != nil {
			return err
		}
		return db.end(staying, func() (int, error) { return db.update(staying, ending) })
	})
}

// flush fails all changes if write fails, since what it says of each is then in doubt.
func (s *lockTable) flush(ctx context.Context, p timeouts, changes []*change, write func(session) error) {
	s.hooks.Batch(len(changes))
	// Statements that lock rows in one order do not deadlock.
	slices.SortFunc(changes, func(a, b *change) int { return cmp.Compare(a.ID, b.ID) })
	if err := s.connect(ctx, p, write); err != nil {
		fail(changes, err)
	}
}
