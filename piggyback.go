package holdfast

import (
	"cmp"
	"context"
	"runtime"
	"time"

	"github.com/holdfast-lock/holdfast/internal/piggyback"
	"github.com/holdfast-lock/holdfast/store"
)

func init() {
	piggyback.StoreOf = func(client any) store.Store { return client.(*Client).store }
	piggyback.Do = func(ctx context.Context, client any, names []string, factory *piggyback.Factory, work func(context.Context) error, options any) error {
		call := call{kind: oneName, accessFactory: factory}
		if len(names) == 1 {
			call.name = names[0]
		} else {
			call.kind, call.names = allNames, names
		}
		return client.(*Client).do(ctx, call, work, options.([]Option))
	}
	piggyback.GrantOf = func(lease any, name string) piggyback.Grant {
		h := lease.(*Lease).holdOf(name)
		g := h.grant
		return piggyback.Grant{Store: g.client.store, Claim: &g.Claim, FirstFence: g.firstFence, Access: g.access, Nested: h.outer != nil}
	}
	piggyback.SetDefault = func(lease any, factory *piggyback.Factory) {
		if accessFactory := &lease.(*Lease).state.client.accessFactory; accessFactory.Load() == nil {
			accessFactory.CompareAndSwap(nil, factory)
		}
	}
}

// newAccess returns nil if a claim with these terms has none.
func (c *Client) newAccess(name string, terms *terms) piggyback.Access {
	factory := terms.accessFactory
	if factory == nil && terms.limit == 1 {
		factory = c.accessFactory.Load()
	}
	if factory == nil {
		return nil
	}
	return factory.New(name)
}

// writeAndRelease makes the write that goes with the retired grants of one lease, if
// there is one. It reports whether that has released them.
func writeAndRelease(grants []*grant, now instant) bool {
	first := grants[0]
	if first.access == nil || !first.access.HasWrite() {
		return false
	}
	var lost error
	for _, g := range grants {
		if g.access != first.access {
			return false // a nested lease has outlasted several others, and each goes alone
		}
		lost = cmp.Or(lost, g.lost)
	}
	// The access tells its callers of an error.
	if released, _ := first.access.Write(first.client.writeTimeouts.from(now), len(grants), max(first.keepUntil.sub(now), 0), lost); !released {
		return false
	}
	for _, g := range grants {
		g.finish()
	}
	return true
}

// Goroutines that share a write are likely to come back at once, and to wait in line
// again would cost each of their writes a hand-over and a read. So a grant whose write
// serves at least minCombined of them is kept for the rest of its turn.
const (
	minCombined = 4
	// returnWait is how long they get to come back, which is less than a round trip takes.
	returnWait = 25 * time.Microsecond
)

// keepForNextWrite is called before a lease's only hold is dropped. If the grant is worth
// keeping although nobody waits, it returns a placeholder: a hold with no lease. It needs client.mu.
func (s *leaseState) keepForNextWrite(now instant) *hold {
	g := s.holds[0].grant
	if g.terms.accessFactory == nil || g.queue == nil || g.queue.head != nil || len(s.holds) > 1 || len(g.holds) > 1 ||
		g.fence-max(g.writtenFence, g.firstFence-1) < minCombined || g.lastFence-g.fence < minCombined || !g.queue.mayPass(g, now) {
		return nil
	}
	g.writtenFence = g.fence
	return g.newHold(g.fence, 1)
}

// writeAndPass makes the write of a grant that the placeholder keeps, and drops that. It
// appends the grant to freed if nobody has come for it.
func (placeholder *hold) writeAndPass(now instant, freed []*grant) []*grant {
	g, c := placeholder.grant, placeholder.grant.client
	var err error
	if g.access.HasWrite() {
		_, err = g.access.Write(c.writeTimeouts.from(now), 0, 0, nil)
	}
	const yields = 100
	giveUp := c.now().add(returnWait)
	c.mu.Lock()
	defer c.mu.Unlock()
	for i := 0; i < yields && err == nil && g.queue.head == nil && c.now() < giveUp; i++ {
		c.mu.Unlock()
		runtime.Gosched()
		c.mu.Lock()
	}
	if err != nil {
		g.queue.endTurn(g) // the access's values may not be the stored ones
	}
	if placeholder.drop(c.now()) {
		freed = append(freed, g)
	}
	return freed
}
