// Package batch is group commit: operations that arrive while a round trip is
// in flight go out together in the next one. A lone operation goes at once.
//
// A group is the items that will share a round trip, and a flight is that round trip.
package batch

import (
	"context"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/holdfast-lock/holdfast/internal/interrupt"
	"github.com/holdfast-lock/holdfast/store"
)

const (
	// stall is how long every flight may hang before one more starts beyond
	// Config.Flights, so that dead connections cannot hold up a retry.
	stall = 250 * time.Millisecond
	// smallBatchWait is the longest that a small batch waits for a near server's flight to end.
	smallBatchWait = 5 * time.Millisecond
	// freeFlights is how many batches may be in flight to a far server before they are spaced.
	freeFlights = 3
)

// Config shapes the batches.
type Config struct {
	// Size is the most items in one flush.
	Size int
	// Flights is the most flushes in progress, unless all of them have stalled.
	Flights int
	// Enough is the size at which a batch leaves although another is in flight,
	// so that the client and the server work at the same time.
	Enough int
	// Far is the round trip from which no batch waits for another to end. If
	// flights can be quicker, a slow one means that the server is busy, and it is
	// better served by fewer, larger batches.
	Far time.Duration
}

// Batcher gathers items and hands them to its flush function.
type Batcher[T comparable] struct {
	config  Config
	flush   func(context.Context, []T)
	ctx     context.Context
	cancel  context.CancelFunc
	workers sync.WaitGroup
	// direct is whether lone has reached loneStreak, so that callers may send for themselves.
	direct atomic.Bool
	// backlogged is whether several full groups were unsent, when one last came or left.
	backlogged atomic.Bool

	mu                    sync.Mutex
	groups                []*group[T]     // unsent, oldest first; none is empty
	idle                  []chan struct{} // parked workers, most recently used last
	flights               int             // in progress, but for those numbered up to presumedDead
	started, presumedDead int
	gathering             bool // a worker is about to take the oldest group
	lastStart             time.Time
	quickest              time.Duration // of recent flights
	queueing              time.Duration // how much longer they took on average
	lastSize              int
	lone                  int // flights in a row; see loneStreak
	timer                 *time.Timer
	timerAt               time.Time // zero unless the timer runs
	lateness              lateness
	closed                bool
}

// group is the items of one flush.
type group[T comparable] struct {
	completion
	items  []T
	sent   bool
	flight Flight
}

// New returns a Batcher. Flush runs on the Batcher's goroutines, leaves each
// item's outcome in the item and may reorder the slice. Its context ends at Close.
func New[T comparable](config Config, flush func(ctx context.Context, items []T)) *Batcher[T] {
	b := &Batcher[T]{config: config, flush: flush}
	b.ctx, b.cancel = context.WithCancel(context.Background())
	return b
}

// Do returns nil once item has been flushed. It may not notice for 10 ms that ctx has
// ended, and the item can be flushed meanwhile.
//
// After any error the item still belongs to the Batcher until inFlight is closed; a nil
// inFlight means that the item was never flushed and never will be.
func (b *Batcher[T]) Do(ctx context.Context, item T) (inFlight <-chan struct{}, err error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	g := b.add(item)
	if g == nil {
		return nil, store.ErrClosed
	}
	if g.wait(ctx) {
		if !g.sent {
			return nil, store.ErrClosed
		}
		return nil, nil
	}
	if b.withdraw(g, item) {
		return nil, ctx.Err()
	}
	return g.done, ctx.Err()
}

// SetFar changes [Config.Far], for a caller that learns late what kind of server it has.
func (b *Batcher[T]) SetFar(far time.Duration) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.config.Far = far
}

// Backlogged reports whether a new item would wait behind several full batches.
func (b *Batcher[T]) Backlogged() bool { return b.backlogged.Load() }

func (b *Batcher[T]) add(item T) *group[T] {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.closed {
		return nil
	}
	if n := len(b.groups); n == 0 || len(b.groups[n-1].items) == b.config.Size {
		g := &group[T]{items: make([]T, 0, b.lastSize)}
		b.watch(&g.completion)
		b.groups = append(b.groups, g)
		b.backlogged.Store(n > 1)
	}
	g := b.groups[len(b.groups)-1]
	g.items = append(g.items, item)
	// In between, only time can make the group due, and the timer sees to that.
	if size := len(g.items); size == 1 || size == b.config.Enough {
		b.dispatch()
	}
	return g
}

func (b *Batcher[T]) withdraw(g *group[T], item T) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if g.sent {
		return false
	}
	g.items = slices.DeleteFunc(g.items, func(other T) bool { return other == item })
	if len(g.items) == 0 {
		b.groups = slices.DeleteFunc(b.groups, func(other *group[T]) bool { return other == g })
	}
	return true
}

// dispatch sends a worker for the oldest group if it is due, and otherwise
// makes sure that it is looked at again.
func (b *Batcher[T]) dispatch() {
	if b.gathering || len(b.groups) == 0 {
		return
	}
	if delay := b.delay(); delay > 0 && time.Since(b.lastStart) < delay {
		b.dispatchAt(b.lastStart.Add(delay))
		return
	}
	b.gathering = true
	if last := len(b.idle) - 1; last >= 0 {
		b.idle[last] <- struct{}{}
		b.idle = b.idle[:last]
		return
	}
	b.workers.Go(b.work)
}

// delay is how long after the last start the oldest group is due.
func (b *Batcher[T]) delay() time.Duration {
	switch {
	case b.flights == 0:
		return 0
	case b.flights >= b.config.Flights:
		return stall
	case len(b.groups) > 1:
		return 0
	case b.isFar() && b.flights >= freeFlights:
		return b.spacing()
	case len(b.groups[0].items) >= b.config.Enough || b.quickest >= b.config.Far:
		return 0
	default:
		return smallBatchWait
	}
}

// spacing is the time between batches to a far server, unless they are full. Sent
// together, they would use up the flights, and the next item would wait for a whole round
// trip. A busy server gets fewer batches, since each costs it system calls.
func (b *Batcher[T]) spacing() time.Duration {
	return min(max(b.quickest/time.Duration(b.config.Flights), b.queueing), b.quickest/freeFlights)
}

func (b *Batcher[T]) isFar() bool { return b.config.Far > 0 && b.quickest >= b.config.Far }

func (b *Batcher[T]) dispatchAt(due time.Time) {
	if !b.timerAt.IsZero() && !due.Before(b.timerAt) {
		return
	}
	b.timerAt = due
	delay := time.Until(due)
	if b.timer != nil {
		b.timer.Reset(delay)
		return
	}
	b.timer = time.AfterFunc(delay, func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.timerAt = time.Time{}
		b.dispatch()
	})
}

// work flushes one group each time that it is woken. Workers park rather than
// end, because a new goroutine would grow its stack through the driver again.
func (b *Batcher[T]) work() {
	wake := make(chan struct{}, 1)
	for answered := 0; ; {
		if answered > 1 {
			b.gather(answered)
		}
		g := b.take()
		if g != nil {
			b.flush(b.ctx, g.items)
			answered = len(g.items)
		}
		if !b.finish(g, wake) {
			return
		}
		if _, open := <-wake; !open {
			return
		}
	}
}

// gather lets callers that were answered together come back together. It only
// yields, and for less time than a second round trip would take.
func (b *Batcher[T]) gather(answered int) {
	const yields, shortestWait, longestWait = 500, 25 * time.Microsecond, 125 * time.Microsecond
	started := time.Now()
	for range yields {
		runtime.Gosched()
		b.mu.Lock()
		enough, wait := b.config.Enough, shortestWait
		if b.isFar() {
			enough, wait = b.config.Size/2, min(max(b.quickest/40, shortestWait), longestWait)
		}
		back := len(b.groups) != 1 || len(b.groups[0].items) >= min(answered, enough)
		b.mu.Unlock()
		if back || time.Since(started) > wait {
			return
		}
	}
}

func (b *Batcher[T]) take() *group[T] {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.gathering = false
	if len(b.groups) == 0 {
		return nil
	}
	g := b.groups[0]
	b.groups = slices.Delete(b.groups, 0, 1)
	b.backlogged.Store(len(b.groups) > 2)
	g.sent = true
	g.flight = b.begin(len(g.items))
	b.dispatch()
	return g
}

// finish answers the callers of g, if any, and parks the worker. It reports
// false once the Batcher is closed.
func (b *Batcher[T]) finish(g *group[T], wake chan struct{}) bool {
	b.mu.Lock()
	if g != nil {
		b.end(g.flight)
		defer g.complete()
	}
	defer b.mu.Unlock()
	if b.closed {
		return false
	}
	b.idle = append(b.idle, wake)
	b.dispatch()
	return true
}

// Close fails the unsent items and waits briefly for the flushes in progress.
// One that outlasts the wait ends with its driver's timeout.
func (b *Batcher[T]) Close() {
	b.mu.Lock()
	b.closed = true
	for _, g := range b.groups {
		g.complete()
	}
	for _, wake := range b.idle {
		close(wake)
	}
	b.groups, b.idle = nil, nil
	if b.timer != nil {
		b.timer.Stop()
	}
	b.mu.Unlock()

	b.cancel()
	interrupt.WaitBriefly(b.workers.Wait)
}
