package redlock

import (
	"context"
	"fmt"
	"time"

	"github.com/holdfast-lock/holdfast/store"
)

var errGone = fmt.Errorf("%w: on too many Redlock nodes its key has expired, or was deleted or broken", store.ErrLost)

func (q *quorum) Renew(ctx context.Context, c *store.Claim, ttl, keep time.Duration) (store.State, error) {
	a := q.attempts.of(c)
	if a == nil || a.ending.Load() != nil {
		return store.State{}, errGone
	}
	req := &request{op: a.renewOp(max(ttl, keep)), kind: kindRenew, attempt: a}
	switch votes, err := q.decide(ctx, req, q.timeout, tally.holdDecided); {
	case err != nil:
		return store.State{}, err
	case votes.lost():
		return store.State{}, errGone
	case !votes.isMajority(votes.yes):
		return store.State{}, req.failure(votes)
	default:
		q.copyGrant(a, votes.yes, max(ttl, keep))
		return store.State{Since: req.round.started, TTL: ttl}, nil
	}
}

// copyGrant puts a grant that a majority has just confirmed on the nodes that lack
// it. Otherwise it would be lost when they had restarted one after the other.
// They are a minority, so this cannot bring back a grant that has been broken.
func (q *quorum) copyGrant(a *attempt, confirmed nodeSet, hold time.Duration) {
	lacking := (a.lacking.load() | q.all&^a.reached.load()) &^ confirmed
	for _, n := range q.nodes {
		if lacking&n.bit != 0 && !n.health().responsive(q.stragglerWait()) {
			lacking &^= n.bit
		}
	}
	if lacking != 0 {
		q.submit([]*request{{op: a.copyOp(hold), kind: kindAcquire, attempt: a, except: ^lacking}})
	}
}

func (q *quorum) Release(ctx context.Context, c *store.Claim, keep time.Duration) error {
	a := q.attempts.of(c)
	if a == nil {
		return q.leave(ctx, c)
	}
	first := a.end(time.Now(), keep)
	req := &request{op: a.releaseOp(keep, q.Interop), kind: kindRelease, attempt: a}
	votes, err := q.decide(ctx, req, q.stragglerWait(), func(votes tally) bool {
		// The next holder needs as many nodes as this one did.
		return votes.awaited == 0 || !a.unanimous && votes.isMajority(votes.yes|votes.gone) && votes.yes != 0
	})
	if err != nil {
		q.releaseLater(a)
	} else if !votes.isMajority(q.all &^ a.reached.load()) {
		err = req.failure(votes)
	}
	if err != nil {
		if first {
			time.AfterFunc(a.longestHold(), func() { q.attempts.forget(a) }) // the client may never call again
		}
		return err
	}
	q.attempts.forget(a)
	if votes.wanted && !q.Interop {
		q.waiters.yield(c.Name, time.Since(req.round.started))
	}
	if first && votes.yes == 0 && votes.lost() {
		return errGone
	}
	return nil
}

// leave ends a claim that has no grant. If the nodes do not hear of it, its marks lapse.
func (q *quorum) leave(ctx context.Context, c *store.Claim) error {
	if !q.waiters.remove(c) {
		return errGone
	}
	_, _ = q.decide(ctx, &request{op: q.leaveOp(c.Name)}, 0, func(tally) bool { return true })
	return nil
}

func (q *quorum) Break(ctx context.Context, name string, now bool) (bool, error) {
	if err := q.usable(); err != nil {
		return false, err
	}
	req := &request{op: q.breakOp(name, now)}
	switch votes, err := q.decide(ctx, req, q.stragglerWait(), func(votes tally) bool { return votes.awaited == 0 }); {
	case err != nil:
		return false, err
	case !votes.isMajority(votes.yes | votes.gone | votes.busy):
		return false, req.failure(votes)
	case votes.foreign && !votes.blocks(votes.yes|votes.gone):
		return true, fmt.Errorf("%w: the key of %q was not written by holdfast; it can only be broken at once, and only if it is a string",
			store.ErrUnsupported, name)
	default:
		return votes.yes != 0 && !votes.lost(), nil
	}
}
