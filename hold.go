package holdfast

import (
	"cmp"
	"fmt"

	"github.com/holdfast-lock/holdfast/store"
)

// hold is one lease's share in one grant. client.mu guards it.
type hold struct {
	grant *grant
	fence int64
	limit int
	index int         // in grant.holds
	lease *leaseState // nil until the call has all its names
	// outer is the hold that this one re-entered, if any.
	outer *hold
	// slot lets the holds that are nested in this one run one at a time: each takes its token.
	slot    chan struct{}
	hasSlot bool
	dropped bool
	// nested counts the holds that re-entered this one and have not left.
	nested int32
	// leaseStorage is the state of the lease whose first hold this is. Keeping it
	// here saves an allocation.
	leaseStorage leaseState
}

func (g *grant) newHold(fence int64, limit int) *hold {
	h := &g.first
	if h.grant != nil {
		h = new(hold)
	}
	h.grant, h.fence, h.limit, h.index = g, fence, limit, len(g.holds)
	g.holds = append(g.holds, h)
	return h
}

// inUse reports whether h is worth renewing. It is not once its lease has lost another
// of its names, unless a function still runs under it.
func (h *hold) inUse() bool { return h.lease == nil || h.lease.ended == nil || h.lease.working }

// drop ends h. If it reports true, the grant is retired and the caller must release it.
func (h *hold) drop(now instant) bool {
	g := h.grant
	last := len(g.holds) - 1
	g.holds[h.index] = g.holds[last]
	g.holds[h.index].index = h.index
	g.holds[last], g.holds = nil, g.holds[:last]
	h.dropped = true
	// A slot stays taken until all that is nested in its hold has ended too.
	for done := h; done.outer != nil && done.dropped && done.nested == 0; done = done.outer {
		done.outer.nested--
		if done.hasSlot {
			done.outer.slot <- struct{}{}
		}
	}
	if len(g.holds) > 0 || g.retired || g.queue != nil && g.queue.pass(g, now) {
		return false
	}
	g.retire()
	return true
}

// carried returns the innermost hold on name that the request's context carries
// and that has not been unlocked.
func (r *request) carried(name string) *hold {
	for ctx := contextOf(r.ctx); ctx != nil; ctx = ctx.outer {
		if ctx.lease.state.client != r.client {
			continue
		}
		if h := ctx.lease.holdOf(name); h != nil && !ctx.lease.state.unlocked() {
			return h
		}
	}
	return nil
}

// mayJoin reports whether the request may enter a name that its context holds.
// A context is easily handed to another goroutine, which would then run beside
// the holder. So joining must be asked for, unless both only read.
func (r *request) mayJoin(outer *hold) bool {
	return r.reenter || outer.limit == store.Unlimited && r.terms.limit == store.Unlimited
}

// join enters the grant of outer, once no other hold nested in outer has it.
func (r *request) join(outer *hold) (*hold, error) {
	c, g := r.client, outer.grant
	c.mu.Lock()
	if outer.lease.unlocked() { // just now
		c.mu.Unlock()
		return r.acquire(g.Name)
	}
	err := g.check(c.now())
	if err == nil && !r.mayJoin(outer) {
		err = errHeld
	}
	if err = cmp.Or(err, r.terms.fitWithin(outer)); err != nil {
		c.mu.Unlock()
		return nil, refusal{err: err}.about(g.Name)
	}
	h := g.newHold(outer.fence, r.terms.limit)
	h.outer = outer
	outer.nested++
	if outer.slot == nil {
		outer.slot = make(chan struct{}, 1)
		outer.slot <- struct{}{}
	}
	c.mu.Unlock()
	if outer.limit == store.Unlimited {
		return h, nil // readers may run side by side
	}

	select {
	case <-outer.slot:
		h.hasSlot = true
	default:
		h.hasSlot = !r.try && r.await(outer.slot, 0)
	}
	if h.hasSlot {
		return h, nil
	}
	c.rollBack([]*hold{h})
	busy := refusal{ErrBusy, retryHint}
	if err := r.interrupted(g.Name, busy); err != nil {
		return nil, err
	}
	return nil, busy.about(g.Name)
}

// fitWithin returns why outer's grant cannot give what t asks for.
func (t *terms) fitWithin(outer *hold) error {
	held := outer.grant.terms
	switch {
	case t.limit < outer.limit:
		return fmt.Errorf("%w: a shared lease cannot be upgraded, since two holders that tried would deadlock", ErrUnsupported)
	case t.atLeast > held.atLeast:
		return fmt.Errorf("%w: a nested lease cannot lengthen AtLeast", ErrUnsupported)
	case t.atMost > 0 && (held.atMost == 0 || t.atMost < held.atMost):
		return fmt.Errorf("%w: a nested lease cannot shorten AtMost", ErrUnsupported)
	default:
		return nil
	}
}
