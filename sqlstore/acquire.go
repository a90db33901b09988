package sqlstore

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/holdfast-lock/holdfast/internal/sql/sqldialect"
	"github.com/holdfast-lock/holdfast/store"
)

const (
	quickestPoll = time.Millisecond
	// longestWaiterLease is how long a place outlasts its last refresh.
	longestWaiterLease = 3 * time.Second
	// rounds is enough to clear expired rows and join, and to look twice before and after.
	rounds = 8
)

var errUnsettled = store.Unavailable(errors.New("the claim's row kept expiring or vanishing; the TTL may be too short"))

func grantLease(c *store.Claim) time.Duration  { return max(c.TTL, c.Keep) }
func waiterLease(c *store.Claim) time.Duration { return min(c.TTL, longestWaiterLease) }

// acquisition is one Acquire. It belongs to its flush until that is over.
type acquisition struct {
	*store.Claim
	record *record
	// first means that no earlier attempt wrote, so any row is this one's.
	first bool
	// refreshOnly asks only for the place to be refreshed.
	refreshOnly bool
	// join is set while the next round should add a row. A try looks first, or a
	// stream of tries would keep the name busy with their own passing rows.
	join bool
	// depth, if set, is how far a look must read, since an earlier one fell short.
	depth int

	seq        int64
	joinedAt   time.Time // before its first INSERT was sent
	wrote      bool
	unanswered bool // an INSERT may still be on its way
	settled    bool
	state      store.State
	err        error
}

// grant answers a with its sequence number's fences, to be trusted from its first INSERT.
func (a *acquisition) grant(seq int64) {
	a.seq = seq
	a.state = granted(seq, a.joinedAt, a.TTL)
}

// Acquire implements [store.Store].
func (s *lockTable) Acquire(ctx context.Context, c *store.Claim) (store.State, error) {
	a := s.claims.begin(c)
	inFlight, err := s.acquires.Do(ctx, a)
	wrote := inFlight != nil
	if inFlight != nil {
		s.tombstones.Abandoned(c, inFlight, func() bool { return a.unanswered })
	} else if err == nil {
		if wrote, err = a.wrote, a.err; a.unanswered {
			s.tombstones.Unanswered(c)
		}
	}
	if err != nil {
		if s.claims.failed(a.record, wrote) {
			err = store.NoEffect(err)
		}
		return store.State{}, err
	}
	polls := s.claims.answered(a)
	switch {
	case a.state.Granted():
	case !c.Queue && a.first:
		s.claims.forget(c, a.wrote)
	case !c.Queue:
		// No Release need follow, so what an earlier attempt left is cleared here.
		// An error would bring another Acquire, which this could still undo.
		_ = s.Release(ctx, c, 0)
	case !polls:
		a.state.Retry = waiterLease(c) / 3
	case a.first:
		a.state.Retry = min(a.state.Retry, quickestPoll) // a release just now found no waiter to wake
	}
	return a.state, nil
}

func (s *lockTable) flushAcquires(ctx context.Context, attempts []*acquisition) {
	s.hooks.Batch(len(attempts))
	waiting := func(a *acquisition) bool { return a.Queue && !a.state.Granted() }
	err := s.connect(ctx, usualTimeouts, func(db session) error {
		for round := range rounds {
			p := plan{quickestPoll: db.quickestPoll(), poll: s.poll, awaitsCleanup: round < 2}
			if err := p.look(db, unsettled(attempts, false)); err != nil {
				return err
			}
			if len(p.reinserting) > 0 {
				s.counter.invalidate()
			}
			if err := s.join(db, unsettled(attempts, true), &p); err != nil {
				return err
			}
			if err := p.execute(db); err != nil {
				return err
			}
			if !slices.ContainsFunc(attempts, func(a *acquisition) bool { return !a.settled }) {
				s.sweeper.afterUse(db, !slices.ContainsFunc(attempts, func(a *acquisition) bool { return !waiting(a) }))
				return nil
			}
		}
		return errUnsettled
	})
	for _, a := range attempts {
		if !a.settled {
			a.err = err
		}
	}
}

func unsettled(attempts []*acquisition, joining bool) []*acquisition {
	return slices.DeleteFunc(slices.Clone(attempts), func(a *acquisition) bool { return a.settled || a.join != joining })
}

// join adds the rows of attempts. Unless that grants them, the next round looks.
func (s *lockTable) join(db session, attempts []*acquisition, p *plan) error {
	if len(attempts) == 0 {
		return nil
	}
	floor, err := s.counter.floor(db)
	if err != nil {
		return err
	}
	now := time.Now()
	for _, a := range attempts {
		a.record.floor.CompareAndSwap(0, floor)
		if !a.wrote {
			a.joinedAt = now
		}
		a.join, a.wrote, a.seq = false, true, 0
	}
	seqs, err := db.join(collect(attempts, func(a *acquisition) *store.Claim { return a.Claim }))
	if err != nil {
		for _, a := range attempts {
			a.unanswered = a.unanswered || db.ctx.Err() != nil || sqldialect.Transient(err)
		}
		return err
	}
	for _, a := range attempts {
		if seq := seqs[a.ID]; seq > a.record.floor.Load() {
			a.grant(seq)
			if a.settled = a.first; !a.settled {
				p.granting = append(p.granting, a) // the row may be older than this attempt
			}
		}
	}
	return nil
}
