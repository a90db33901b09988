package redisfence

import (
	"context"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/holdfast-lock/holdfast"
	"github.com/holdfast-lock/holdfast/fence"
	"github.com/holdfast-lock/holdfast/internal/piggyback"
	"github.com/holdfast-lock/holdfast/internal/redis/redislocks"
	"github.com/holdfast-lock/holdfast/store"
)

// Do stamps the fence of the lease in ctx and calls f, which reads with the
// caller's own client and queues its writes on tx. Unless f fails or a later
// holder has stamped, they are then applied in one step.
//
// A command on tx has no reply. One whose reply could only be OK, such as Set,
// returns no error; any other returns [ErrNoReply], and is queued all the same.
//
// key is any key of the data. In a Cluster, all the data must be in its slot.
func (g *Guard) Do(ctx context.Context, key string, f func(tx redis.Cmdable) error) error {
	o, stamped, err := g.prepare(ctx, key, f != nil)
	if err != nil {
		return err
	}
	if stamped {
		o.step = stepWriteWhileHeld
	} else if err := g.stamp(ctx, o); err != nil {
		return err
	}
	return g.write(ctx, o, f)
}

// Stamp shuts out all earlier holders of the lease in ctx. It is the first half
// of [Guard.Do]: call it before the first read.
func (g *Guard) Stamp(ctx context.Context, key string) error {
	o, _, err := g.prepare(ctx, key, true)
	if err != nil {
		return err
	}
	return g.stamp(ctx, o)
}

// Write is the second half of [Guard.Do], and may be called any number of times.
func (g *Guard) Write(ctx context.Context, key string, f func(tx redis.Cmdable) error) error {
	o, _, err := g.prepare(ctx, key, f != nil)
	if err != nil {
		return err
	}
	return g.write(ctx, o, f)
}

func (g *Guard) stamp(ctx context.Context, write *op) error {
	stamp := *write
	stamp.step = stepStamp
	return g.send(ctx, &stamp)
}

func (g *Guard) write(ctx context.Context, o *op, f func(tx redis.Cmdable) error) error {
	commands, err := g.record(f)
	for i := 0; err == nil && i < len(commands); i++ {
		err = o.add(commands[i])
	}
	if err != nil {
		return err
	}
	return g.send(ctx, o)
}

// prepare returns a write, as yet of nothing, by the holder in ctx. It reports
// whether the acquire has raised all the holder's stamps.
func (g *Guard) prepare(ctx context.Context, key string, hasFunction bool) (o *op, stamped bool, err error) {
	if err := g.check(ctx != nil, hasFunction); err != nil {
		return nil, false, err
	}
	tokens, err := fence.From(ctx)
	if err != nil {
		return nil, false, err
	}
	if o, err = g.newOp(ctx, stepWrite, key, tokens); err != nil {
		return nil, false, err
	}
	lease := holdfast.LeaseFrom(ctx)
	if lease.FenceOf(tokens[0].Name) != tokens[0].Fence {
		return o, false, nil // the tokens are from fence.With
	}
	colocated, _ := g.colocationOf(ctx, piggyback.GrantOf(lease, tokens[0].Name).Store) // without it, the stamp alone decides
	if colocated == nil {
		return o, false, nil
	}
	// A holder that knows itself to be stale is refused before it reads.
	now := time.Now()
	stamped = now.Before(lease.Until())
	for i := range o.checks {
		c := &o.checks[i]
		if lease.FenceOf(c.Name) != c.Fence || !colocated.covers(c.Name, key) {
			stamped = false
			continue
		}
		grant := piggyback.GrantOf(lease, c.Name)
		access, _ := grant.Access.(*stamper)
		raised := access != nil && access.colocation == colocated && access.stamped == c.Fence
		// The lock is asked only if the stamp is missing, which one just raised is not.
		if stamped = stamped && raised; !raised || now.After(access.lastsUntil) {
			c.holder = colocated.node.Holder(grant.Claim, grant.FirstFence)
		}
		piggyback.SetDefault(lease, &colocated.stampers)
	}
	return o, stamped, nil
}

// stamper has a claim's acquire raise the stamp, if there is one. That shuts out
// the earlier holders, so Do needs no round trip for it. It makes no stamp, because
// the lock may never be used with a guard.
type stamper struct {
	*colocation
	stamped int64 // the fence for which that was done, if it was
	// lastsUntil is well before the stamp expires. It is zero if there was none.
	lastsUntil time.Time
}

func (s *stamper) Acquire(ctx context.Context, _ store.Store, c *store.Claim) (store.State, error) {
	read := redislocks.Read{Stamp: s.stampBesideLock(c.Name), Retention: s.guard.retention}
	state, found, err := s.node.AcquireAndRead(ctx, c, read)
	s.stamped, s.lastsUntil = 0, time.Time{}
	if found.Read && admitAtAcquire(c.Name, state.Fence, found.Stamp) == nil {
		if s.stamped = state.Fence; found.Stamp.Exists {
			s.lastsUntil = state.Since.Add(s.guard.retention / 2)
		}
	}
	return state, err
}

func (*stamper) HasWrite() bool { return false }

func (*stamper) Write(context.Context, int, time.Duration, error) (bool, error) { return false, nil }
