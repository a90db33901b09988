package redlock

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/holdfast-lock/holdfast/store"
)

// trySplits is how often a claim that does not wait votes again after a split vote.
const trySplits = 4

var errFenceLost = store.Unavailable(errors.New("the grant ended before its fence was recorded"))

func (q *quorum) Acquire(ctx context.Context, c *store.Claim) (store.State, error) {
	if err := q.admits(c); err != nil {
		return store.State{}, store.NoEffect(err)
	}
	if t := q.tickets.of(c); t != nil {
		if state, err := q.acquireAgain(ctx, t); !errors.Is(err, store.ErrLost) {
			return state, err
		}
	}
	var wait wait
	if c.Queue {
		if wait = q.waiters.before(c); wait.pause > 0 {
			return store.State{Retry: wait.pause}, nil
		}
	}
	state, err := q.vote(ctx, c, wait)
	// If tries that split a vote all gave up, a free name would go to none of them.
	for splits := 0; !c.Queue && state.Retry > 0 && splits < trySplits; splits++ {
		select {
		case <-time.After(rand.N(min(state.Retry<<splits, 2*poll))):
		case <-ctx.Done():
			return state, nil
		}
		again, err := q.vote(ctx, c, wait)
		if err != nil {
			break // the refusal stands
		}
		state = again
	}
	return state, err
}

// vote asks the nodes once. A claim that does not wait gets a Retry only if the vote was split.
func (q *quorum) vote(ctx context.Context, c *store.Claim, wait wait) (store.State, error) {
	t := &ticket{Subject: q.clerk.Subject(c.Name, q.tickets.newToken(), c.Terms), claim: c}
	t.vote = motion{Motion: t.Acquire(max(c.TTL, c.Keep), c.Queue), purpose: toPlant, ticket: t}
	// A waiter loses nothing by a needless "busy", and keeps others out while it is undecided.
	patience := q.timeout
	if c.Queue {
		patience = q.linger()
	}
	votes, err := q.decide(ctx, &t.vote, patience, tally.acquireDecided)
	switch {
	case err != nil:
	case votes.won():
		if err = q.win(ctx, t, votes, wait); err == nil {
			return t.grant, nil
		}
	case votes.refused():
		return q.lose(ctx, t, votes, wait), nil
	default:
		err = t.vote.failure(votes)
	}
	q.rollBack(ctx, t, false)
	return store.State{}, err
}

func (q *quorum) admits(c *store.Claim) error {
	switch err := q.refused(); {
	case err != nil:
		return err
	case c.Limit != 1 && c.Limit != store.Unlimited:
		return fmt.Errorf("%w: Redlock has no Limit, since a majority cannot count permits; use LockAny over %d names",
			store.ErrUnsupported, c.Limit)
	case c.TTL > q.maxTTL:
		return fmt.Errorf("%w: the TTL of %v is above Redlock's MaxTTL of %v; a lock is renewed for as long as it is held, "+
			"so shorten the TTL, or raise MaxTTL in every client", store.ErrUnsupported, c.TTL, q.maxTTL)
	default:
		return nil
	}
}

// decide puts m to the nodes and returns the tally at which decided held, or the last one.
func (q *quorum) decide(ctx context.Context, m *motion, patience time.Duration, decided func(tally) bool) (votes tally, err error) {
	if _, err := q.batcher.Do(ctx, m); err != nil {
		return votes, err
	}
	err = q.await(ctx, m.round, patience, func(v view) bool {
		votes = m.tally(v)
		return decided(votes)
	})
	if err == nil {
		err = q.refused() // which this very round may have found
	}
	return votes, err
}

// acquireAgain prolongs the grant of a claim that has one, or ends it and fails with ErrLost.
func (q *quorum) acquireAgain(ctx context.Context, t *ticket) (store.State, error) {
	state, err := store.State{}, errGone
	if time.Since(t.grant.Since) < t.claim.TTL {
		state, err = q.Renew(ctx, t.claim, t.claim.TTL, t.claim.Keep)
	}
	if errors.Is(err, store.ErrLost) {
		q.tickets.forget(t)
		q.rollBack(ctx, t, false)
	}
	if err != nil {
		return store.State{}, err
	}
	state.Fence, state.Spare = t.grant.Fence, t.grant.Spare
	return state, nil
}

// win turns a won vote into a grant, once a majority has recorded its fence.
func (q *quorum) win(ctx context.Context, t *ticket, votes tally, wait wait) error {
	if votes.agreed < q.majority {
		m := &motion{Motion: t.Fence(votes.fence, votes.spare), purpose: toFence, ticket: t}
		switch recorded, err := q.decide(ctx, m, q.timeout, tally.confirmationDecided); {
		case err != nil:
			return err
		case recorded.lost():
			return errFenceLost
		case !recorded.isMajority(recorded.yes):
			return m.failure(recorded)
		}
	}
	t.unanimous = !votes.isMajority(votes.yes & votes.mature)
	t.grant = store.State{Fence: votes.fence, Spare: votes.spare, Since: t.vote.round.started, TTL: t.claim.TTL}
	if q.Interop {
		t.grant.Spare = 0
	}
	if wait.known && !t.unanimous || votes.busy != 0 {
		// A contested grant may be on a bare majority. With less than its whole TTL
		// it is renewed early, which spreads it to the other nodes.
		t.grant.TTL--
	}
	q.tickets.add(t)
	if wait.known {
		q.waiters.remove(t.claim)
	}
	return nil
}

// lose rolls back a vote that was refused, and says when to try again.
func (q *quorum) lose(ctx context.Context, t *ticket, votes tally, wait wait) store.State {
	held, left := t.vote.holder(votes)
	state := store.State{Left: left}
	if t.claim.Queue {
		state.Retry = q.retry(t.claim, wait, refusal{held, votes.foreign, left, time.Since(t.vote.round.started)})
	} else if !held {
		state.Retry = window(time.Since(t.vote.round.started))
	}
	// While the name is held, waking the other waiters would only keep them all busy.
	q.rollBack(ctx, t, held)
	return state
}

// rollBack takes the token of a vote that was not won off the nodes. What it
// cannot do before ctx ends is done in the background.
func (q *quorum) rollBack(ctx context.Context, t *ticket, quiet bool) {
	t.end(time.Now(), 0)
	if t.reached.load() == 0 {
		return
	}
	m := &motion{Motion: t.RollBack(quiet), purpose: toRelease, ticket: t}
	if _, err := q.decide(ctx, m, q.linger(), func(votes tally) bool { return votes.awaited&t.planted.load() == 0 }); err != nil {
		q.owe(t)
	}
}

func (q *quorum) owe(t *ticket) {
	for _, l := range q.links {
		l.owe(t)
	}
}
