package holdfast

import (
	"context"
)

// Context returns a context that carries the lease and the values of the
// context that took it. It ends at Unlock, at Close with the cause [ErrClosed],
// and with the cause [ErrLost] before anyone else can hold the lock.
//
// Its Err method reads the clock, so it is right even just after a pause. Done,
// and contexts derived from it, may then lag until the timer runs.
func (l *Lease) Context() context.Context {
	l.client.mu.Lock()
	own := l.own
	l.client.mu.Unlock()
	if own != nil {
		return own
	}
	return l.bind(context.WithoutCancel(l.values), &l.own)
}

// Bind returns a context that is ctx, also carries the lease, and ends with either.
func (l *Lease) Bind(ctx context.Context) context.Context {
	c, bound := l.client, l.newContext(ctx)
	c.mu.Lock()
	switch {
	case l.ended != nil:
		bound.cancel(l.ended)
	case l.bound == nil:
		l.bound = map[*leaseContext]struct{}{bound: {}}
	default:
		l.bound[bound] = struct{}{}
	}
	c.mu.Unlock()
	// A long lease may be bound to any number of short requests.
	context.AfterFunc(bound.Context, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(l.bound, bound)
	})
	return bound
}

// LeaseFrom returns the innermost lease that ctx carries, or nil.
func LeaseFrom(ctx context.Context) *Lease {
	if innermost := contextOf(ctx); innermost != nil {
		return innermost.lease
	}
	return nil
}

// bind returns the context kept in slot, which it makes from parent if need be.
func (l *Lease) bind(parent context.Context, slot **leaseContext) context.Context {
	fresh := l.newContext(parent)
	l.client.mu.Lock()
	defer l.client.mu.Unlock()
	if *slot == nil {
		*slot = fresh
	}
	if l.ended != nil {
		fresh.cancel(l.ended)
	}
	return *slot
}

// end cancels the lease's contexts, before the grant can go to anyone else. It
// needs client.mu.
func (l *Lease) end(cause error) {
	if l.ended != nil {
		return
	}
	l.ended = cause
	for _, ctx := range [...]*leaseContext{l.own, l.work} {
		if ctx != nil {
			ctx.cancel(cause)
		}
	}
	for ctx := range l.bound {
		ctx.cancel(cause)
	}
	l.bound = nil
}

type leaseContext struct {
	context.Context
	cancel context.CancelCauseFunc
	lease  *Lease
	outer  *leaseContext // the next one out that the parent carries
}

type leaseKey struct{}

func (l *Lease) newContext(parent context.Context) *leaseContext {
	ctx := &leaseContext{lease: l, outer: contextOf(parent)}
	ctx.Context, ctx.cancel = context.WithCancelCause(parent)
	return ctx
}

func contextOf(ctx context.Context) *leaseContext {
	innermost, _ := ctx.Value(leaseKey{}).(*leaseContext)
	return innermost
}

func (c *leaseContext) Value(key any) any {
	if key == (leaseKey{}) {
		return c
	}
	return c.Context.Value(key)
}

// Err first ends any lease in the context whose time is up.
func (c *leaseContext) Err() error {
	if err := c.Context.Err(); err != nil {
		return err
	}
	for ctx := c; ctx != nil; ctx = ctx.outer {
		lease := ctx.lease
		if now := lease.client.now(); now >= lease.until() && ctx.Context.Err() == nil {
			lease.client.mu.Lock()
			_ = lease.check(now) // ends the context
			lease.client.mu.Unlock()
		}
	}
	return c.Context.Err()
}
