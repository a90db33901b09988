package redlock

import (
	"context"
	"fmt"
	"time"

	"github.com/holdfast-lock/holdfast/store"
)

var errGone = fmt.Errorf("%w: on too many Redlock nodes its key has expired, or was deleted or broken", store.ErrLost)

func (q *quorum) Renew(ctx context.Context, c *store.Claim, ttl, keep time.Duration) (store.State, error) {
	t := q.tickets.of(c)
	if t == nil || t.ending.Load() != nil {
		return store.State{}, errGone
	}
	m := &motion{Motion: t.Renew(max(ttl, keep)), purpose: toRenew, ticket: t}
	switch votes, err := q.decide(ctx, m, q.timeout, tally.confirmationDecided); {
	case err != nil:
		return store.State{}, err
	case votes.lost():
		return store.State{}, errGone
	case !votes.isMajority(votes.yes):
		return store.State{}, m.failure(votes)
	default:
		q.spread(t, votes.yes, max(ttl, keep))
		return store.State{Since: m.round.started, TTL: ttl}, nil
	}
}

// spread puts a grant that a majority has just confirmed on the nodes that lack
// it. Otherwise it would be lost when they had restarted one after the other.
// They are a minority, so this cannot bring back a grant that has been broken.
func (q *quorum) spread(t *ticket, confirmed nodeSet, hold time.Duration) {
	lacking := (t.lacking.load() | q.all&^t.reached.load()) &^ confirmed
	for _, l := range q.links {
		if lacking&l.bit != 0 && !l.health().sound(q.linger()) {
			lacking &^= l.bit
		}
	}
	if lacking != 0 {
		q.submit([]*motion{{Motion: t.Adopt(hold, t.grant.Fence), purpose: toPlant, ticket: t, except: ^lacking}})
	}
}

func (q *quorum) Release(ctx context.Context, c *store.Claim, keep time.Duration) error {
	t := q.tickets.of(c)
	if t == nil {
		return q.leave(ctx, c)
	}
	first := t.end(time.Now(), keep)
	m := &motion{Motion: t.Release(keep), purpose: toRelease, ticket: t}
	votes, err := q.decide(ctx, m, q.linger(), func(votes tally) bool {
		// The next holder needs as many nodes as this one did.
		return votes.awaited == 0 || !t.unanimous && votes.isMajority(votes.yes|votes.gone) && votes.yes != 0
	})
	if err != nil {
		q.owe(t)
	} else if !votes.isMajority(q.all &^ t.reached.load()) {
		err = m.failure(votes)
	}
	if err != nil {
		if first {
			time.AfterFunc(max(c.TTL, c.Keep), func() { q.tickets.forget(t) }) // the client may never call again
		}
		return err
	}
	q.tickets.forget(t)
	if votes.wanted && !q.Interop {
		q.waiters.yield(c.Name, time.Since(m.round.started))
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
	subject := q.clerk.Subject(c.Name, "", c.Terms)
	_, _ = q.decide(ctx, &motion{Motion: subject.Leave()}, 0, func(tally) bool { return true })
	return nil
}

func (q *quorum) Break(ctx context.Context, name string, now bool) (bool, error) {
	if err := q.refused(); err != nil {
		return false, err
	}
	subject := q.clerk.Subject(name, "", store.Terms{})
	m := &motion{Motion: subject.Break(now)}
	switch votes, err := q.decide(ctx, m, q.linger(), func(votes tally) bool { return votes.awaited == 0 }); {
	case err != nil:
		return false, err
	case !votes.isMajority(votes.yes | votes.gone | votes.busy):
		return false, m.failure(votes)
	case votes.foreign && !votes.blocks(votes.yes|votes.gone):
		return true, fmt.Errorf("%w: the key of %q was not written by holdfast; it can only be broken at once, and only if it is a string",
			store.ErrUnsupported, name)
	default:
		return votes.yes != 0 && !votes.lost(), nil
	}
}
