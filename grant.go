package holdfast

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/holdfast-lock/holdfast/store"
)

// confirmDelay is when a grant that came with less than its TTL is renewed. Brief
// holds end before that, and never pay for it.
const confirmDelay = 20 * time.Millisecond

// grant is a claim that holds its name, and the watchdog that keeps it so. It
// has one timer and no goroutine. client.mu guards it.
type grant struct {
	*claim
	holds []*hold
	first [1]*hold // room for the usual single hold
	queue *queue   // set if the grant may be passed on
	// fence is the latest one in use; those up to lastFence are reserved.
	fence, lastFence int64

	// The store's latest word: the grant lasts for ttl from since.
	since time.Time
	ttl   time.Duration
	// These are zero unless AtMost and AtLeast apply. They count from when the
	// grant became a lease, so a rolled-back one has neither.
	endsAt, keepUntil time.Time
	// trusted is until() as time since client.epoch, for readers without the mutex.
	trusted atomic.Int64

	timer        *time.Timer
	renewAt      time.Time
	renewQueued  bool
	failedRenews int
	lost         error // why the grant is no longer trusted
	retired      bool  // its release has begun
}

// grant starts the watchdog. It needs client.mu.
func (cl *claim) grant(state store.State) *grant {
	g := &grant{claim: cl, fence: state.Fence, lastFence: state.Fence + int64(min(state.Spare, store.FenceBlock-1))}
	g.holds = g.first[:0]
	g.trust(state)
	if state.TTL < cl.TTL {
		g.renewAt = earlier(g.renewAt, time.Now().Add(confirmDelay))
	}
	cl.client.grants[g] = struct{}{}
	g.timer = time.AfterFunc(time.Until(g.renewAt), g.tick)
	return g
}

func (g *grant) trust(state store.State) {
	g.since, g.ttl = state.Since, state.TTL
	g.renewAt, g.failedRenews = g.since.Add(g.ttl/3), 0
	g.publishTrust()
}

func (g *grant) publishTrust() { g.trusted.Store(int64(g.until().Sub(g.client.epoch))) }

// start begins what counts from the grant.
func (g *grant) start(now time.Time) {
	if g.terms.atLeast > 0 {
		g.keepUntil = now.Add(g.terms.atLeast)
	}
	if g.terms.atMost > 0 {
		g.endsAt = now.Add(g.terms.atMost)
		g.publishTrust()
		g.schedule()
	}
}

// expiry is when the name may go to another holder.
func (g *grant) expiry() time.Time {
	if g.endsAt.IsZero() {
		return g.since.Add(g.ttl)
	}
	return earlier(g.since.Add(g.ttl), g.endsAt)
}

// until is when trust ends.
func (g *grant) until() time.Time {
	if g.endsAt.IsZero() {
		return g.expiry().Add(-margin(g.ttl))
	}
	return g.expiry().Add(-margin(min(g.ttl, g.terms.atMost)))
}

// reachesEnd reports whether the grant already lasts to its AtMost time, near enough.
func (g *grant) reachesEnd() bool {
	return !g.endsAt.IsZero() && g.endsAt.Sub(g.expiry()) <= margin(g.ttl)
}

func (g *grant) renewable() bool {
	return g.lost == nil && !g.retired && !g.client.closed && !g.reachesEnd()
}

// check ends the grant if its time is up, and returns why it is lost, if it is.
// Nothing relies on the timer having fired: the process may have been paused.
func (g *grant) check(now time.Time) error {
	if g.lost == nil && !g.retired && !now.Before(g.until()) {
		if g.reachesEnd() {
			g.lose(errAtMost)
		} else {
			g.lose(errNotRenewed)
		}
	}
	return g.lost
}

// lose ends the grant's leases. The grant is released when they are unlocked or
// at its expiry, which gives their work that long to stop.
func (g *grant) lose(cause error) {
	g.lost = cause
	for _, h := range g.holds {
		if h.lease != nil {
			h.lease.end(cause)
		}
	}
	g.schedule()
	c, event := g.client, Event{Kind: EventLost, Name: g.Name, Label: g.terms.label, Fence: g.fence, Err: cause}
	c.chores.add(func() {
		if !errors.Is(cause, errAtMost) {
			c.logger.Warn("holdfast: lock lost", "name", event.Name, "error", cause)
		}
		c.observe(context.Background(), event)
	})
}

func (g *grant) retire() {
	g.retired = true
	g.timer.Stop()
	delete(g.client.grants, g)
	if g.client.closed {
		signal(g.client.progress)
	}
}

func (g *grant) schedule() {
	next := g.until()
	switch {
	case g.lost != nil:
		next = g.expiry()
	case g.renewable() && !g.renewQueued:
		next = earlier(next, g.renewAt)
	}
	g.timer.Reset(time.Until(next))
}

func (g *grant) tick() {
	c := g.client
	c.mu.Lock()
	defer c.mu.Unlock()
	now := time.Now()
	switch {
	case g.retired:
		return
	case g.check(now) != nil && !now.Before(g.expiry()):
		// A store with sessions, or one that rounds up, has not freed it yet.
		g.retire()
		g.releaseLater()
		return
	case g.renewable() && !g.renewQueued && !now.Before(g.renewAt):
		g.renewQueued = true
		c.renewals.add(g.renew)
	}
	g.schedule()
}

// renew makes one attempt. The next is scheduled before it starts, so that one
// that hangs costs only part of the time that is left, and a slow one still counts.
func (g *grant) renew() {
	c := g.client
	c.mu.Lock()
	now := time.Now()
	g.renewQueued = false
	if g.check(now) != nil || !g.renewable() {
		c.mu.Unlock()
		return
	}
	left, ttl, keep := g.until().Sub(now), g.TTL, max(g.keepUntil.Sub(now), 0)
	if !g.endsAt.IsZero() {
		ttl = min(ttl, g.endsAt.Sub(now))
	}
	g.renewAt = now.Add(max(left/3, g.ttl/30))
	g.schedule()
	c.mu.Unlock()

	ctx, cancel := context.WithTimeout(c.running, min(left, attemptTimeout))
	state, err := c.store.Renew(ctx, &g.Claim, ttl, keep)
	if err != nil && ctx.Err() != nil {
		err = errNoAnswer
	}
	cancel()
	if failures := g.renewed(now, state, err); failures > 0 {
		if failures == 1 {
			c.logger.Warn("holdfast: renewal failed; retrying", "name", g.Name, "error", err)
		}
		c.observe(context.Background(), Event{Kind: EventRenewalFailed, Name: g.Name, Label: g.terms.label, Err: err})
	}
}

// renewed takes in the outcome of the renewal begun at started. If that is a
// failure to be retried, it returns how many there have been in a row.
func (g *grant) renewed(started time.Time, state store.State, err error) (failures int) {
	g.client.mu.Lock()
	defer g.client.mu.Unlock()
	now := time.Now()
	switch {
	case g.retired || g.check(now) != nil:
		return 0
	case errors.Is(err, ErrLost):
		g.lose(err)
		return 0
	case g.since.After(started): // a later renewal has overtaken this one
		return 0
	case err == nil:
		g.trust(state)
		// A store may answer from a proof that is no longer fresh.
		if soonest := now.Add(g.ttl / 30); g.renewAt.Before(soonest) {
			g.renewAt = soonest
		}
	default:
		g.failedRenews++
		g.renewAt = earlier(g.renewAt, now.Add(max(backoff(g.failedRenews), g.ttl/100)))
	}
	g.schedule()
	return g.failedRenews
}
