package holdfast

import (
	"container/heap"
	"math"
	"slices"
	"time"

	"github.com/holdfast-lock/holdfast/store"
)

const (
	// never is later than any instant that a clock reaches.
	never = instant(math.MaxInt64)
	// rememberedDoubts is how many calls of Distrust are kept one by one.
	rememberedDoubts = 64
)

// doubt is a store's warning that a server may have forgotten some grants. A
// proof is a successful acquire or renewal. One that was sent before the warning
// may have been answered by the server that forgot, however late the answer
// comes. So only a proof that is sent after it clears a doubt.
type doubt struct {
	raised instant // proofs sent up to then are in doubt; zero if there is no doubt
	until  instant // when trust in them ends, or never
}

// and returns the doubt that is as strict as both.
func (d doubt) and(other doubt) doubt {
	if d.raised == 0 {
		return other
	}
	return doubt{max(d.raised, other.raised), min(d.until, other.until)}
}

// pastDoubt is kept for grants whose answers were on their way when it was raised.
type pastDoubt struct {
	doubt
	match func(*store.Claim) bool
}

// distrust is [store.Hooks.Distrust].
func (c *Client) distrust(match func(*store.Claim) bool, until time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	d := doubt{raised: c.now(), until: never}
	if !until.IsZero() {
		d.until = c.instantOf(until)
	}
	c.remember(pastDoubt{d, match})
	for _, g := range c.watchdog.grants {
		if g.lost == nil && match(&g.Claim) {
			g.doubt = g.doubt.and(d)
			g.publish()
			g.renewAt, g.due = d.raised, d.raised
		}
	}
	// One pass over the heap is cheaper than moving each of many grants.
	heap.Init(&c.watchdog.grants)
	c.watchdog.arm(d.raised)
}

// remember needs c.mu. A paused process can take in an answer of any age, so
// old doubts are not dropped: they merge into one that matches every claim.
func (c *Client) remember(d pastDoubt) {
	if len(c.doubts) == rememberedDoubts {
		c.doubts[1] = pastDoubt{c.doubts[0].and(c.doubts[1].doubt), func(*store.Claim) bool { return true }}
		c.doubts = slices.Delete(c.doubts, 0, 1)
	}
	c.doubts = append(c.doubts, d)
	c.lastDoubt.Store(int64(d.raised))
}

// doubtSince returns the doubts about cl that were raised after its proof was
// sent. It needs client.mu.
func (cl *claim) doubtSince(sent instant) doubt {
	var all doubt
	for _, d := range slices.Backward(cl.client.doubts) {
		if d.raised < sent {
			break
		}
		if d.match(&cl.Claim) {
			all = all.and(d.doubt)
		}
	}
	return all
}

// untrusted returns why a grant that has just arrived cannot be used, if so.
func (cl *claim) untrusted(state store.State) error {
	c := cl.client
	sent := c.instantOf(state.Since)
	if cl.answered.sub(sent) >= state.TTL-margin(state.TTL) {
		return errStaleGrant
	}
	if cl.answered >= c.horizonTime(state.Horizon) {
		return errUnconfirmed
	}
	if instant(c.lastDoubt.Load()) < sent {
		return nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if d := cl.doubtSince(sent); d.raised != 0 && cl.answered >= d.until {
		return errUnconfirmed
	}
	return nil
}

// horizonTime returns the time up to which a [store.Horizon] trusts its grants at
// present. No horizon is no limit.
func (c *Client) horizonTime(horizon *store.Horizon) instant {
	if horizon == nil {
		return never
	}
	return instant(horizon.Sub(c.origin))
}
