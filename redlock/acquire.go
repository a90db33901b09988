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
	if err := q.check(c); err != nil {
		return store.State{}, store.NoEffect(err)
	}
	if a := q.attempts.of(c); a != nil {
		if state, err := q.acquireAgain(ctx, a); !errors.Is(err, store.ErrLost) {
			return state, err
		}
	}
	var wait waitState
	if c.Queue {
		if wait = q.waiters.stateOf(c); wait.pause > 0 {
			return store.State{Retry: wait.pause}, nil
		}
	}
	state, err := q.acquireOnce(ctx, c, wait)
	// If tries that split a vote all gave up, a free name would go to none of them.
	for splits := 0; !c.Queue && state.Retry > 0 && splits < trySplits; splits++ {
		select {
		case <-time.After(rand.N(min(state.Retry<<splits, 2*poll))):
		case <-ctx.Done():
			return state, nil
		}
		again, err := q.acquireOnce(ctx, c, wait)
		if err != nil {
			break // the refusal stands
		}
		state = again
	}
	return state, err
}

// acquireOnce asks the nodes once. A claim that does not wait gets a Retry only if the vote was split.
func (q *quorum) acquireOnce(ctx context.Context, c *store.Claim, wait waitState) (store.State, error) {
	a := &attempt{target: q.format.Target(c.Name, q.attempts.newToken(), c.Terms), claim: c}
	req := &request{op: a.acquireOp(), kind: kindAcquire, attempt: a}
	// A waiter loses nothing by a needless "busy", and keeps others out while it is undecided.
	patience := q.timeout
	if c.Queue {
		patience = q.stragglerWait()
	}
	votes, err := q.decide(ctx, req, patience, tally.acquireDecided)
	switch {
	case err != nil:
	case votes.won():
		if err = q.win(ctx, a, req.round.started, votes, wait); err == nil {
			return a.grant, nil
		}
	case votes.refused():
		return q.lose(ctx, req, votes, wait), nil
	default:
		err = req.failure(votes)
	}
	q.rollBack(ctx, a, false)
	return store.State{}, err
}

// check returns why c can never be granted, if so.
func (q *quorum) check(c *store.Claim) error {
	switch err := q.usable(); {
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

// decide puts req to the nodes and returns the tally at which decided held, or the last one.
func (q *quorum) decide(ctx context.Context, req *request, patience time.Duration, decided func(tally) bool) (votes tally, err error) {
	if _, err := q.batcher.Do(ctx, req); err != nil {
		return votes, err
	}
	err = q.await(ctx, req.round, patience, func(v progress) bool {
		votes = req.tally(v)
		return decided(votes)
	})
	if err == nil {
		err = q.usable() // which this very round may have found
	}
	return votes, err
}

// acquireAgain prolongs the grant of a claim that has one, or ends it and fails with ErrLost.
func (q *quorum) acquireAgain(ctx context.Context, a *attempt) (store.State, error) {
	state, err := store.State{}, errGone
	if time.Since(a.grant.Since) < a.claim.TTL {
		state, err = q.Renew(ctx, a.claim, a.claim.TTL, a.claim.Keep)
	}
	if errors.Is(err, store.ErrLost) {
		q.attempts.forget(a)
		q.rollBack(ctx, a, false)
	}
	if err != nil {
		return store.State{}, err
	}
	state.Fence, state.Spare = a.grant.Fence, a.grant.Spare
	return state, nil
}

// win turns a won vote into a grant. If only one node knew its fence, the next
// majority could miss that node and offer a lower one. So a majority records it first.
func (q *quorum) win(ctx context.Context, a *attempt, started time.Time, votes tally, wait waitState) error {
	if votes.agreed < q.majority {
		req := &request{op: a.fenceOp(votes.fence, votes.spare), kind: kindFence, attempt: a}
		switch recorded, err := q.decide(ctx, req, q.timeout, tally.holdDecided); {
		case err != nil:
			return err
		case recorded.lost():
			return errFenceLost
		case !recorded.isMajority(recorded.yes):
			return req.failure(recorded)
		}
	}
	a.unanimous = !votes.isMajority(votes.yes & votes.mature)
	a.grant = store.State{Fence: votes.fence, Spare: votes.spare, Since: started, TTL: a.claim.TTL}
	if q.Interop {
		a.grant.Spare = 0
	}
	// A contested grant may be on a bare majority, and would be lost with any one
	// of those nodes. Its first renewal copies it to the others.
	a.grant.RenewEarly = wait.known && !a.unanimous || votes.busy != 0
	q.attempts.add(a)
	if wait.known {
		q.waiters.remove(a.claim)
	}
	return nil
}

// lose rolls back a vote that was refused, and says when to try again.
func (q *quorum) lose(ctx context.Context, req *request, votes tally, wait waitState) store.State {
	a, took := req.attempt, time.Since(req.round.started)
	held, left := req.holder(votes)
	state := store.State{Left: left}
	if a.claim.Queue {
		state.Retry = q.retryAfter(a.claim, wait, lostVote{held, votes.foreign, left, took})
	} else if !held {
		state.Retry = window(took)
	}
	// While the name is held, waking the other waiters would only keep them all busy.
	q.rollBack(ctx, a, held)
	return state
}

// rollBack takes the token of a vote that was not won off the nodes. What it
// cannot do before ctx ends is done in the background.
func (q *quorum) rollBack(ctx context.Context, a *attempt, quiet bool) {
	a.end(time.Now(), 0)
	if a.reached.load() == 0 {
		return
	}
	req := &request{op: a.rollBackOp(quiet), kind: kindRelease, attempt: a}
	if _, err := q.decide(ctx, req, q.stragglerWait(), func(votes tally) bool { return votes.awaited&a.accepted.load() == 0 }); err != nil {
		q.releaseLater(a)
	}
}

// releaseLater has each node release a in the background.
func (q *quorum) releaseLater(a *attempt) {
	for _, n := range q.nodes {
		n.releaseLater(a)
	}
}
