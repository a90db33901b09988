package holdfast

import (
	"context"
	"math/rand/v2"
	"sync/atomic"
	"time"
)

// attemptTimeout is when a call to the store is given up and made again.
const attemptTimeout = 3 * time.Second

// margin is how much earlier than the store the client ends a lease. It covers
// late timers, and on long leases clocks whose rates differ by up to 1%.
func margin(ttl time.Duration) time.Duration {
	return max(ttl/100, min(ttl/10, 500*time.Millisecond))
}

// backoff is the jittered pause after that many failures in a row.
func backoff(failures int) time.Duration {
	ceiling := min(2*time.Millisecond<<min(failures, 10), 500*time.Millisecond)
	return ceiling/2 + rand.N(ceiling/2)
}

func earlier(a, b time.Time) time.Time {
	if b.Before(a) {
		return b
	}
	return a
}

// timeouts hands out contexts that end about timeout from now. Calls that start
// close together share one, which spares each of them a timer.
type timeouts struct {
	parent  context.Context
	timeout time.Duration
	current atomic.Pointer[sharedTimeout]
}

type sharedTimeout struct {
	ctx    context.Context
	cancel context.CancelFunc // unused: ctx has many users, and ends by itself
	stale  time.Time
}

func (t *timeouts) from(now time.Time) context.Context {
	shared := t.current.Load()
	if shared == nil || now.After(shared.stale) {
		shared = &sharedTimeout{stale: now.Add(t.timeout / 16)}
		shared.ctx, shared.cancel = context.WithDeadline(t.parent, now.Add(t.timeout))
		t.current.Store(shared)
	}
	return shared.ctx
}
