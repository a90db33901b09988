package redislocks

import (
	"context"
	"sync"
	"time"

	"github.com/holdfast-lock/holdfast/store"
)

// sleep is the Retry of a waiter that need not ask until it is woken.
const sleep = time.Hour

// placeRefresher refreshes the places of sleeping waiters, with one operation for
// each name. Its goroutine runs only while there are any.
type placeRefresher struct {
	node   *Node
	ctx    context.Context
	cancel context.CancelFunc

	mu      sync.Mutex
	running bool
	stopped sync.WaitGroup
}

func newPlaceRefresher(n *Node) *placeRefresher {
	r := &placeRefresher{node: n}
	r.ctx, r.cancel = context.WithCancel(context.Background())
	return r
}

// start is called after a waiter was put to sleep.
func (r *placeRefresher) start() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.running && r.ctx.Err() == nil {
		r.running = true
		r.stopped.Go(r.run)
	}
}

func (r *placeRefresher) run() {
	for {
		select {
		case <-time.After(r.node.untilNext(recheck)):
		case <-r.ctx.Done():
			return
		}
		r.mu.Lock()
		names := r.node.waiters.namesWithSleepers()
		r.running = len(names) > 0
		r.mu.Unlock()
		if len(names) == 0 {
			return
		}
		r.refresh(names)
	}
}

// refresh ignores failures. A sleeper whose place has lapsed takes a new one when
// it comes to the front.
func (r *placeRefresher) refresh(names map[string]bool) {
	ctx, cancel := context.WithTimeout(r.ctx, recheck)
	defer cancel()
	var refreshes sync.WaitGroup
	for name, waiting := range names {
		var place time.Duration
		if waiting {
			place = placeTTL
		}
		o := r.node.newOp(r.node.layout.Load(), &store.Claim{Name: name, ID: noClaim}, verbRefresh, milliseconds(place))
		refreshes.Go(func() { _ = perform(ctx, r.node.releases, o) })
	}
	refreshes.Wait()
}

func (r *placeRefresher) close() {
	r.mu.Lock()
	r.cancel()
	r.mu.Unlock()
	r.stopped.Wait()
}
