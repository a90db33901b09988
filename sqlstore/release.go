package sqlstore

import (
	"cmp"
	"context"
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
	renewal := &change{Claim: c, ticket: s.claims.ticket(c), lease: max(ttl, keep)}
	if _, err := s.renewals.Do(ctx, renewal); err != nil {
		return store.State{}, err
	}
	return store.State{Since: renewal.sent, TTL: ttl}, renewal.err
}

func (s *lockTable) flushRenewals(ctx context.Context, renewals []*change) {
	s.flush(ctx, renewals, func(db session) error { return db.prolong(renewals, held) })
}

// Release implements [store.Store].
func (s *lockTable) Release(ctx context.Context, c *store.Claim, keep time.Duration) error {
	r := s.claims.withdraw(c)
	stray, inFlight := s.claims.doubts(r)
	if len(inFlight) > 0 {
		brief, cancel := context.WithTimeout(ctx, abandonedWait)
		inFlight.await(brief)
		cancel()
		stray, inFlight = s.claims.doubts(r)
	}
	release := &change{Claim: c, ticket: anyTicket, lease: keep}
	if stray || len(inFlight) > 0 {
		release.linger = c.TTL
	}
	_, err := s.releases.Do(ctx, release)
	if err == nil {
		err = release.err
	}
	if err != nil && !errors.Is(err, store.ErrLost) {
		// A retry would need the record, but may never come.
		time.AfterFunc(c.TTL+statementTimeout, func() { s.claims.forget(c, false) })
		return err
	}
	s.claims.forget(c, true)
	if err != nil || keep > 0 || release.linger > 0 {
		s.sweeper.after(keep + release.linger)
	}
	if !stray && len(inFlight) > 0 {
		s.sweeper.run(func(ctx context.Context) {
			if inFlight.await(ctx) {
				s.dropTombstone(ctx, r, keep)
			}
		})
	}
	return err
}

// dropTombstone follows flushes that are now over, and may have been only slow.
func (s *lockTable) dropTombstone(ctx context.Context, r *record, keep time.Duration) {
	if stray, _ := s.claims.doubts(r); stray {
		return
	}
	_ = s.connect(ctx, func(db session) error { // otherwise it goes after its TTL
		_, err := db.exec("UPDATE {table} SET linger = 0 WHERE id = ?", r.ID)
		return err
	})
	s.sweeper.after(keep)
}

func (s *lockTable) flushReleases(ctx context.Context, releases []*change) {
	s.flush(ctx, releases, func(db session) error {
		var leaving, staying, buried []*change
		for _, c := range releases {
			if c.linger > 0 {
				buried = append(buried, c)
			}
			if c.linger > 0 || c.lease > 0 {
				staying = append(staying, c)
			} else {
				leaving = append(leaving, c)
			}
		}
		if err := cmp.Or(db.leave(leaving), db.bury(buried)); err != nil {
			return err
		}
		return db.end(staying, func() (int, error) { return db.update(staying, ending) })
	})
}

// flush fails all changes if write fails, since what it says of each is then in doubt.
func (s *lockTable) flush(ctx context.Context, changes []*change, write func(session) error) {
	s.hooks.Batch(len(changes))
	// Statements that lock rows in one order do not deadlock.
	slices.SortFunc(changes, func(a, b *change) int { return cmp.Compare(a.ID, b.ID) })
	if err := s.connect(ctx, write); err != nil {
		fail(changes, err)
	}
}
