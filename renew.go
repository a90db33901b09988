package holdfast

import (
	"context"
	"errors"
	"time"

	"github.com/holdfast-lock/holdfast/store"
)

// renew makes one attempt. The next is scheduled before it starts, so that one
// that hangs costs only part of the time that is left, and a slow one still counts.
func (g *grant) renew() {
	c := g.client
	c.mu.Lock()
	now := c.now()
	g.renewQueued = false
	if g.check(now) != nil || !g.renewable() {
		c.mu.Unlock()
		return
	}
	left, ttl, keep := g.until().sub(now), g.TTL, max(g.keepUntil.sub(now), 0)
	if g.keepUntil == 0 {
		keep = g.terms.atLeast // its LockAll still waits for another name
	}
	if g.endsAt != 0 {
		ttl = min(ttl, g.endsAt.sub(now))
	}
	g.renewAt = now.add(max(left/3, g.ttl/30))
	if g.doubted() {
		g.renewAt = now.add(min(g.ttl/30, hurriedPause(left)))
	}
	g.schedule()
	c.mu.Unlock()

	ctx, cancel := context.WithTimeout(c.running, min(left, attemptTimeout))
	state, err := c.store.Renew(ctx, &g.Claim, ttl, keep)
	if err != nil && ctx.Err() != nil {
		err = errNoAnswer
	}
	cancel()
	if err == nil && c.now() >= c.horizonTime(state.Horizon) {
		err = errUnconfirmed // taking it in would end a lease that an earlier proof still covers
	}
	if failures := g.renewed(now, state, err); failures > 0 {
		if failures == 1 {
			c.logger.Warn("holdfast: renewal failed; retrying", "name", g.Name, "error", err)
		}
		c.observe(context.Background(), Event{Kind: EventRenewalFailed, Name: g.Name, Label: g.terms.label, Err: err})
	}
}

// renewed takes in the outcome of the renewal begun at started. If that is a
// failure to be retried, it returns how many there have been in a row.
func (g *grant) renewed(started instant, state store.State, err error) (failures int) {
	g.client.mu.Lock()
	defer g.client.mu.Unlock()
	now := g.client.now()
	switch {
	case g.retired || g.check(now) != nil:
		return 0
	case errors.Is(err, ErrLost):
		g.lose(err)
		return 0
	case g.since > started: // a later renewal has overtaken this one
		return 0
	case err == nil:
		g.trust(state)
		// A store may answer from a proof that is no longer fresh.
		g.renewAt = max(g.renewAt, now.add(g.ttl/30))
		if g.doubted() { // the proof is older than the doubt
			g.renewAt = now.add(g.retryPause(now))
		}
	default:
		if errors.Is(err, errNoAnswer) {
			err = noAnswer(g.renewErr)
		}
		g.failedRenews++
		g.renewErr, failures = err, int(g.failedRenews)
		g.renewAt = min(g.renewAt, now.add(g.retryPause(now)))
	}
	g.schedule()
	return failures
}

// retryPause is the time from a renewal that did not help to the next.
func (g *grant) retryPause(now instant) time.Duration {
	if g.doubted() {
		return min(backoff(int(g.failedRenews)+1), hurriedPause(g.until().sub(now)))
	}
	return max(backoff(int(g.failedRenews)), g.ttl/100)
}

// hurriedPause leaves room for several more renewals in the time that is left.
// A grant in doubt may have far less than its TTL.
func hurriedPause(left time.Duration) time.Duration { return max(left/4, 10*time.Millisecond) }
