package holdfast

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/holdfast-lock/holdfast/store"
)

// confirmDelay is when a grant that came with less than its TTL is renewed. Brief
// holds end before that, and never pay for it.
const confirmDelay = 20 * time.Millisecond

// grant is a claim that holds its name, and what keeps it so. It has no goroutine.
// client.mu guards it.
type grant struct {
	*claim
	holds []*hold
	// first and firstSlot are room for the usual single hold.
	first     hold
	firstSlot [1]*hold
	queue     *queue // set if the grant may be passed on
	// fence is the latest one in use; those up to lastFence are reserved.
	fence, lastFence int64

	// The store's latest word: the grant lasts for ttl from since.
	since instant
	ttl   time.Duration
	// These are zero unless AtMost and AtLeast apply. They count from when the
	// grant became a lease, so a rolled-back one has neither.
	endsAt, keepUntil instant
	// trusted is until(), for readers without the mutex.
	trusted atomic.Int64

	due          instant // when the watchdog next tends it
	position     int     // in the watchdog
	renewAt      instant
	failedRenews int
	lost         error // why the grant is no longer trusted
	renewQueued  bool
	retired      bool // its release has begun
}

// start makes cl a grant. It needs client.mu.
func (cl *claim) start(state store.State) *grant {
	g := &cl.room
	g.claim, g.holds = cl, g.firstSlot[:0]
	g.fence, g.lastFence = state.Fence, state.Fence+int64(min(state.Spare, store.FenceBlock-1))
	g.trust(state)
	if state.TTL < cl.TTL {
		g.renewAt = min(g.renewAt, cl.answered.add(confirmDelay))
	}
	g.due = g.renewAt
	cl.client.watchdog.add(g)
	return g
}

func (g *grant) trust(state store.State) {
	g.since, g.ttl = g.client.instantOf(state.Since), state.TTL
	g.renewAt, g.failedRenews = g.since.add(g.ttl/3), 0
	g.trusted.Store(int64(g.until()))
}

// leased begins what counts from the grant.
func (g *grant) leased(now instant) {
	if g.terms.atLeast > 0 {
		g.keepUntil = now.add(g.terms.atLeast)
	}
	if g.terms.atMost > 0 {
		g.endsAt = now.add(g.terms.atMost)
		g.trusted.Store(int64(g.until()))
		g.schedule()
	}
}

// expiry is when the name may go to another holder.
func (g *grant) expiry() instant {
	if g.endsAt == 0 {
		return g.since.add(g.ttl)
	}
	return min(g.since.add(g.ttl), g.endsAt)
}

// until is when trust ends.
func (g *grant) until() instant {
	return g.expiry().add(-margin(min(g.ttl, cmp.Or(g.terms.atMost, g.ttl))))
}

// reachesEnd reports whether the grant already lasts to its AtMost time, near enough.
func (g *grant) reachesEnd() bool {
	return g.endsAt != 0 && g.endsAt.sub(g.expiry()) <= margin(g.ttl)
}

func (g *grant) renewable() bool {
	return g.lost == nil && !g.retired && !g.client.closed && !g.reachesEnd() && slices.ContainsFunc(g.holds, (*hold).inUse)
}

// check ends the grant if its time is up, and returns why it is lost, if it is.
// Nothing relies on the timer having fired: the process may have been paused.
func (g *grant) check(now instant) error {
	if g.lost == nil && !g.retired && now >= g.until() {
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
	g.client.watchdog.remove(g)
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
		next = min(next, g.renewAt)
	}
	g.client.watchdog.move(g, next)
}

// tend does what is due, and leaves the grant retired or due after now.
func (g *grant) tend(now instant) {
	switch {
	case g.check(now) != nil && now >= g.expiry():
		// A store with sessions, or one that rounds up, has not freed it yet.
		g.retire()
		g.releaseLater()
		return
	case g.renewable() && !g.renewQueued && now >= g.renewAt:
		g.renewQueued = true
		g.client.renewals.add(g.renew)
	}
	g.schedule()
}
