package redisio

import (
	"context"
	"errors"
	"time"

	"github.com/holdfast-lock/holdfast/internal/redis/trust"
	"github.com/holdfast-lock/holdfast/store"
)

const (
	// viewLife is how long a view serves, and so how soon a first replica is noticed.
	viewLife = time.Second
	// leaseViewLife is longer, to spare rare calls a round trip: a lease is
	// followed by a heartbeat, and its script checks the marker.
	leaseViewLife = 5 * time.Second
	// troubledViewLife is for a view in which nothing can be granted.
	troubledViewLife = 100 * time.Millisecond
)

var errSuperseded = store.Unavailable(errors.New("the Redis server has just been replaced"))

// view is what one examination found. It never changes.
type view struct {
	sent time.Time
	// address was dialled, and peer was reached.
	address, peer string
	info          trust.Info
	marker        trust.Marker
	// storedAt is the key that has the marker, if any does.
	storedAt string
	epoch    *Epoch
	// evictedAt is the last examination that could not rule out new evictions.
	evictedAt time.Time
	// listed and expected count replicas, as in package trust.
	listed, expected int
	// unidentified is set for a server that does not identify itself. It has no epochs.
	unidentified bool
	// canWait is set once the server has accepted WAIT.
	canWait bool
	// refusal is why no durable call can be relied on.
	refusal error
}

// viewOn returns a view that is recent and holds for c. A new connection may
// lead to another server, or to one that has restarted, so it is examined first.
func (s *server) viewOn(ctx context.Context, c *conn) (*view, error) {
	v, life := s.view.Load(), viewLife
	switch {
	case v == nil || c.epoch != v.epoch || s.suspect.Load():
		return s.examine(ctx, c)
	case v.refusal != nil || v.epoch.blocked != nil:
		life = troubledViewLife
	case v.sent.Before(v.epoch.graceEndsFirst) && s.deployment.hasLeases():
		// Just after a restart a server shows neither its replicas nor its Sentinels,
		// and would seem to be alone. So nothing is granted on a view from the grace.
		life = min(leaseViewLife, v.epoch.graceEndsFirst.Sub(v.sent))
	case s.deployment.hasLeases():
		life = leaseViewLife
	}
	if time.Since(v.sent) > life {
		return s.examine(ctx, c)
	}
	return v, nil
}

// adopt makes the view the server's. A new epoch closes the other connections,
// which may lead to the old primary, and is told to the holders.
func (x *examination) adopt() error {
	s := x.server
	s.adopting.Lock()
	last := s.view.Load()
	same := last != nil && x.isInEpochOf(last)
	switch {
	case !s.pool.has(x.conn) || !same && last != nil && x.sent.Before(last.sent):
		// Another examination has found a later epoch, which this one must not undo.
		s.adopting.Unlock()
		return errSuperseded
	case same:
		x.epoch = last.epoch
	default:
		x.epoch = x.newEpoch()
	}
	if !same || !x.sent.Before(last.sent) {
		s.view.Store(x.view)
	}
	if !same && last != nil && x.info.Epoch() != last.info.Epoch() {
		s.pool.reset(x.conn)
	}
	s.adopting.Unlock()
	if !same {
		s.deployment.heartbeat.distrustOldEpochs()
	}
	return nil
}

// isInEpochOf compares tokens. A marker has none until its grace has begun.
func (x *examination) isInEpochOf(last *view) bool {
	switch {
	case x.marker.Token == "" || last.marker.Token == "":
		return x.marker.Token == last.marker.Token && x.info.Epoch() == last.info.Epoch() && (x.blocked == nil) == (last.epoch.blocked == nil)
	case x.server.deployment.Clustered() && x.storedAt != last.storedAt:
		// The marker's slot has moved, so a client that came since has had to write a new one.
		return last.marker.Describes(x.info)
	default:
		return x.marker.Token == last.marker.Token
	}
}

// newEpoch puts the marker's grace, which is in the server's time, on this client's clock.
func (x *examination) newEpoch() *Epoch {
	d := x.server.deployment
	e := &Epoch{Eviction: x.info.Eviction, server: x.server, blocked: x.blocked, horizon: store.NewHorizon()}
	if x.unidentified || x.refusal != nil && x.marker.Token == "" {
		e.blocked = x.refusal
		return e
	}
	if d.checksMarker() {
		e.Token, e.MarkerKey = x.marker.Token, x.markerKey
	} else if d.sharded.Load() {
		e.scriptSuffix = "-- " + x.marker.Token
	}
	left := d.Rules().GraceLeft(x.marker, x.observed.Now)
	e.graceEndsFirst, e.graceEndsLast = x.clockSent.Add(left), x.clockRead.Add(left)
	if left <= 0 {
		e.graceEndsLast = time.Time{}
	} else if x.marker.Began > x.observed.Now {
		// The grace began after the clock was read.
		e.graceEndsLast = time.Now().Add(left)
	}
	return e
}
