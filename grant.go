package holdfast

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/holdfast-lock/holdfast/internal/loss"
	"github.com/holdfast-lock/holdfast/store"
)

// confirmDelay is when a grant that came with less than its TTL is renewed. Brief
// holds end before that, and never pay for it.
const confirmDelay = 20 * time.Millisecond

// horizonRenewal is the longest that a grant with a horizon goes unrenewed. A brief
// stall would lose it, and only a renewal can free it from the horizon.
const horizonRenewal = 10 * time.Second

// grant is a claim that holds its name, and what keeps it so. It has no goroutine.
// client.mu guards it.
type grant struct {
	*claim
	holds []*hold
	// first and firstStorage are room for the usual single hold.
	first        hold
	firstStorage [1]*hold
	queue        *queue // set if the grant may be passed on
	// fence is the latest one in use; those from firstFence to lastFence are reserved.
	firstFence, fence, lastFence int64
	// writtenFence was in use when its access last wrote without a release.
	writtenFence int64

	// The store's latest word: the grant lasts for ttl from since. That is when the
	// request was sent, because the store may have begun to count at any time after.
	since instant
	ttl   time.Duration
	// These are zero unless AtMost and AtLeast apply. They count from when the
	// grant became a lease, so a rolled-back one has neither.
	endsAt, keepUntil instant
	// doubt lasts until a renewal that was sent after it succeeds.
	doubt doubt
	// Trust ends at the earlier of these two. trusted is an instant: the expiry less
	// the margin, or sooner in a doubt. The store moves the horizon, if there is one,
	// without telling the grant, so it is read afresh each time. Readers need no mutex.
	trusted atomic.Int64
	horizon atomic.Pointer[store.Horizon]

	due          instant // when the watchdog next advances it
	position     int     // in the watchdog
	renewAt      instant
	renewErr     error // the latest failure since the last success
	lost         error // why the grant is no longer trusted
	failedRenews int32
	renewQueued  bool
	retired      bool // its release has begun
}

// start makes cl a grant. It needs client.mu.
func (cl *claim) start(state store.State) *grant {
	g := &cl.grant
	g.claim, g.holds = cl, g.firstStorage[:0]
	g.firstFence, g.fence, g.lastFence = state.Fence, state.Fence, state.Fence+int64(min(state.Spare, store.FenceBlock-1))
	g.doubt = cl.doubtSince(cl.client.instantOf(state.Since))
	g.trust(state)
	if g.doubted() {
		g.renewAt = cl.answered
	} else if state.TTL < cl.TTL || state.RenewEarly {
		g.renewAt = min(g.renewAt, cl.answered.add(confirmDelay))
	}
	g.due = min(g.renewAt, g.until(), cl.answered.add(leakCheckDelay))
	cl.endLongWait()
	cl.client.watchdog.add(g)
	return g
}

// trust takes in a successful acquire or renewal.
func (g *grant) trust(state store.State) {
	g.since, g.ttl = g.client.instantOf(state.Since), state.TTL
	g.renewAt, g.renewErr = g.since.add(g.ttl/3), nil
	if state.Horizon != nil {
		g.renewAt = min(g.renewAt, g.since.add(horizonRenewal))
	}
	if g.since > g.doubt.raised {
		g.doubt, g.failedRenews = doubt{}, 0
	}
	// A reader that saw the new time without the new horizon would trust too
	// long. So the horizon is written first here, and read last in until.
	if g.horizon.Load() != state.Horizon {
		g.horizon.Store(state.Horizon)
	}
	g.publish()
}

func (g *grant) doubted() bool { return g.doubt.raised != 0 }

// publish must follow each change to the grant's times, or readers without the
// mutex would go on trusting the old ones.
func (g *grant) publish() {
	until := g.lastTrusted()
	if g.doubted() {
		until = min(until, g.doubt.until)
	}
	g.trusted.Store(int64(until))
}

// leased starts the times of AtLeast and AtMost.
func (g *grant) leased(now instant) {
	if g.terms.atLeast > 0 {
		g.keepUntil = now.add(g.terms.atLeast)
	}
	if g.terms.atMost > 0 {
		g.endsAt = now.add(g.terms.atMost)
		g.publish()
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

// until is when trust ends, as far as is known now. It needs no mutex.
func (g *grant) until() instant {
	trusted := instant(g.trusted.Load())
	return min(trusted, g.client.horizonTime(g.horizon.Load()))
}

// lastTrusted is when trust ends if no doubt or horizon ends it sooner.
func (g *grant) lastTrusted() instant {
	return min(g.deadline(), g.expiry().add(-margin(min(g.ttl, cmp.Or(g.terms.atMost, g.ttl)))))
}

// deadline is when AtMost ends the grant's leases, or never. It does not change
// once there is a lease, so it needs no mutex then.
func (g *grant) deadline() instant {
	if g.endsAt == 0 {
		return never
	}
	return g.endsAt.add(-margin(g.TTL))
}

// reachesEnd reports whether the grant already lasts to its AtMost time, near enough.
func (g *grant) reachesEnd() bool {
	return g.endsAt != 0 && g.endsAt.sub(g.expiry()) <= margin(g.ttl)
}

func (g *grant) renewable() bool {
	return g.lost == nil && !g.retired && !g.client.closed() &&
		(g.doubted() || !g.reachesEnd()) && slices.ContainsFunc(g.holds, (*hold).inUse)
}

// check ends the grant if its time is up, and returns why it is lost, if it is.
// Nothing relies on the timer having fired: the process may have been paused.
func (g *grant) check(now instant) error {
	if g.lost == nil && !g.retired && now >= g.until() {
		g.lose(g.whyOver())
	}
	return g.lost
}

// whyOver explains a grant whose time is up.
func (g *grant) whyOver() error {
	cause := errNotRenewed
	switch until := g.until(); {
	case until == g.lastTrusted() && g.reachesEnd():
		return errAtMost
	case until == g.lastTrusted():
	case g.doubted() && until == g.doubt.until:
		cause = errServerChanged
	default:
		cause = errHorizonPassed
	}
	if g.renewErr == nil {
		return cause
	}
	// Only the text is kept: a loss must not also match ErrUnavailable.
	return fmt.Errorf("%w (last renewal: %s)", cause, g.renewErr.Error())
}

// lose ends the grant's leases. The grant is released when they are unlocked or
// at its expiry, which gives their work that long to stop.
func (g *grant) lose(cause error) {
	cause = &loss.Error{Cause: cause, TrustedUntil: g.client.origin.Add(time.Duration(g.until()))}
	g.lost = cause
	g.trusted.Store(int64(min(g.until(), g.client.now())))
	for _, h := range g.holds {
		if h.lease != nil {
			h.lease.end(cause)
		}
	}
	g.schedule()
	c, event := g.client, Event{Kind: EventLost, Name: g.Name, Label: g.terms.label, Fence: g.fence, Err: cause}
	c.cleanups.add(func() {
		if !errors.Is(cause, errAtMost) {
			c.logger.Warn("holdfast: lock lost", "name", event.Name, "error", cause)
		}
		c.observe(context.Background(), event)
	})
}

func (g *grant) retire() {
	g.retired = true
	g.client.watchdog.remove(g)
	g.client.announceChange()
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

// advance does what is due, and leaves the grant retired or due after now.
func (g *grant) advance(now instant) {
	for _, h := range g.holds {
		if h.lease != nil {
			h.lease.startLeakCheck()
		}
	}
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
