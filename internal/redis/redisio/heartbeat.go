package redisio

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/holdfast-lock/holdfast/internal/redis/trust"
)

// Leases is how the heartbeat reaches the holders of leases. A route is the key that
// [CallInEpoch] was given for the calls that granted or renewed them: one for each slot.
type Leases struct {
	// FirstKey is the first key of every script where there are no slots. Some
	// proxies route a script by that key alone, so the marker must be read by it too.
	FirstKey string
	// Active reports whether the client has any lease, or waits for one.
	Active func() bool
	// Holding reports whether it has any lease.
	Holding func() bool
	// Distrust says that the leases on some routes may be forgotten, and must end at
	// until unless they are renewed.
	Distrust func(routes map[string]bool, until time.Time)
	// Check follows a heartbeat to a server that may have evicted any key, with its routes.
	Check func(ctx context.Context, routes []string)
}

// leastPause keeps failures that bring the heartbeat forward from making it spin.
const leastPause = 100 * time.Millisecond

// heartbeat examines the servers on which a client holds leases, about twice a
// second, and runs only while it does. A nil heartbeat does nothing.
type heartbeat struct {
	deployment *Deployment
	leases     *Leases
	early      chan struct{} // asks for a beat before it is due
	inFlight   atomic.Int32  // round trips between track and answered

	mu      sync.Mutex
	running bool
	used    bool // since the last beat
	routes  map[string]*leasedRoute
}

// leasedRoute is a route on which there may be leases.
type leasedRoute struct {
	epoch  *Epoch // in which they were granted
	expiry time.Time
}

func newHeartbeat(d *Deployment, leases *Leases) *heartbeat {
	return &heartbeat{deployment: d, leases: leases, early: make(chan struct{}, 1), routes: map[string]*leasedRoute{}}
}

// beatEvery fits several heartbeats into the grace.
func (d *Deployment) beatEvery() time.Duration {
	const usual = trust.DefaultGrace / 6
	if grace := d.Rules().Grace; grace > 0 {
		return min(max(grace/6, 10*time.Millisecond), usual)
	}
	return usual
}

// track is told of calls just before they are sent in an epoch. answered must follow.
func (h *heartbeat) track(calls []Call, epoch *Epoch, sent time.Time) {
	if h == nil {
		return
	}
	h.inFlight.Add(1)
	h.mu.Lock()
	defer h.mu.Unlock()
	for i := range calls {
		if calls[i].longest == 0 {
			continue
		}
		// An epoch that is on record stays there until distrustOldEpochs has told its holders.
		w := h.routes[calls[i].route]
		if w == nil {
			w = &leasedRoute{epoch: epoch}
			h.routes[calls[i].route] = w
		}
		if expiry := sent.Add(calls[i].longest); expiry.After(w.expiry) {
			w.expiry = expiry
		}
		h.used = true
	}
	if h.used && !h.running {
		h.running = h.deployment.background(h.run)
	}
}

func (h *heartbeat) answered() {
	if h != nil {
		h.inFlight.Add(-1)
	}
}

// beatSoon brings the next beat forward, after a sign that a server may be gone.
func (h *heartbeat) beatSoon() {
	if h == nil {
		return
	}
	select {
	case h.early <- struct{}{}:
	default:
	}
}

func (h *heartbeat) run(ctx context.Context) {
	for {
		every := h.deployment.beatEvery()
		due, earliest := time.After(every), time.After(min(leastPause, every))
		select {
		case <-due:
		case <-h.early:
			select {
			case <-earliest:
			case <-ctx.Done():
			}
		case <-ctx.Done():
		}
		active := h.leases.Active()
		if ctx.Err() != nil || !h.keepRunning(active) {
			return
		}
		// A client that only waits has nothing to lose, and hundreds of them would keep
		// the server busy. But a call in flight may be a grant whose answer is late.
		if h.inFlight.Load() == 0 && !h.leases.Holding() || h.deployment.Rules().Disabled&trust.Heartbeat != 0 {
			continue
		}
		// Each server has its own beat, so one that hangs delays no other.
		for s, routes := range h.distrustOldEpochs() {
			if s.beating.CompareAndSwap(false, true) {
				h.deployment.background(func(ctx context.Context) {
					err := h.beat(ctx, s, routes)
					s.beating.Store(false)
					if err != nil {
						h.beatSoon() // another client may have begun a successor's grace already
					}
				})
			} else {
				h.deployment.topology.refresh() // it may have been replaced
			}
		}
	}
}

// keepRunning reports false, and forgets all routes, once the client is idle. A call
// may have begun since active was read, and used shows that.
func (h *heartbeat) keepRunning(active bool) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.running, h.used = active || h.used, false; !h.running {
		clear(h.routes)
	}
	return h.running
}

// beat fails if the server could not be examined.
func (h *heartbeat) beat(ctx context.Context, s *server, routes []string) error {
	d, last := h.deployment, s.view.Load()
	examining, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	v, err := s.examineAlone(examining)
	if err != nil {
		return err
	}
	if last != nil && v.sent.Sub(last.sent) > askTimeout {
		h.distrustOldEpochs() // it passes over a server whose view is old
	}
	if a, oneAddress := d.topology.(*address); oneAddress && v.marker.Watched {
		a.findSentinelsEarly()
	}
	ctx, cancel = context.WithTimeout(ctx, askTimeout)
	defer cancel()
	// A check costs a request for each slot, so a Cluster node is spared that while it
	// evicts nothing. A single backup is always checked, which makes it the last to go.
	spared := d.Clustered() && len(routes) > 1 && v.sent.Sub(v.evictedAt) > d.Rules().Grace
	if v.epoch.Eviction == trust.EvictsAnything && !spared {
		h.leases.Check(ctx, routes)
	}
	// A replica that is missing may have been promoted, while this server keeps
	// its role for many seconds more.
	if v.lacksReplica() || v.epoch.shortUntil.isAfter(v.sent) {
		_ = s.confirm(ctx, v) // without it, short trust runs out
	}
	return nil
}

// distrustOldEpochs tells the holders on each route whose server is in another epoch than
// theirs, or is another server. It returns the routes that each server has.
func (h *heartbeat) distrustOldEpochs() map[*server][]string {
	if h == nil {
		return nil
	}
	d, now := h.deployment, time.Now()
	byServer, outdated := map[*server][]string{}, map[*Epoch]map[string]bool{}
	h.mu.Lock()
	// The holders are told under the mutex. Otherwise a second call could return,
	// and let its caller go on in the new epoch, before they had been.
	defer h.mu.Unlock()
	for route, w := range h.routes {
		s, err := d.serverFor(d.ctx, route)
		if now.After(w.expiry) {
			delete(h.routes, route)
			continue
		} else if err != nil {
			continue
		}
		byServer[s] = append(byServer[s], route)
		// A server that has only now got the route may have a very old view, whose
		// grace says nothing. Its beat comes back here with a new one.
		v := s.view.Load()
		if v == nil || v.epoch == w.epoch || s != w.epoch.server && now.Sub(v.sent) > askTimeout {
			continue
		}
		if w.epoch = v.epoch; outdated[v.epoch] == nil {
			outdated[v.epoch] = map[string]bool{}
		}
		outdated[v.epoch][route] = true
	}
	rules := d.Rules()
	for epoch, routes := range outdated {
		if rules.Disabled&trust.Heartbeat == 0 {
			h.leases.Distrust(routes, rules.CutOff(now, epoch.graceEndsFirst))
		}
	}
	return byServer
}
