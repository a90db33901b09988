package redisio

import (
	"context"
	"errors"
	"time"

	"github.com/holdfast-lock/holdfast/store"
)

const (
	// askTimeout bounds a heartbeat, and a question to Sentinels or Cluster nodes.
	askTimeout = time.Second
	// briefAskTimeout is for a question that an examination can do without. Holders
	// hear of a new epoch only when its examination ends, so Sentinels that are
	// silent must not use up the heartbeat's time.
	briefAskTimeout = askTimeout / 4
)

var errNotNamed = store.Unavailable(errors.New("the majority does not name this server as a primary"))

// confirmation is proof that a server was still the primary at some time after sent.
// Whoever replaces it begins a grace later than that, so until sent plus the grace
// no other server grants. Each topology has its own way to get one.
type confirmation struct {
	sent time.Time
	// configEpoch is as in [trust.Marker], or zero without Sentinels.
	configEpoch int64
}

// confirm asks whether the server is still the primary, and moves short trust on.
func (s *server) confirm(ctx context.Context, v *view) error {
	d := s.deployment
	answer, err := d.topology.confirm(ctx, s, v)
	if err != nil {
		return err
	}
	if d.hasShortTrust() && answer.configEpoch != v.marker.ConfigEpoch {
		// It is the primary again, not still: another was named in between, whose
		// leases it lacks.
		v.epoch.renamed.Store(&answer)
		s.suspect.Store(true)
		return errSuperseded
	}
	// The answer names an address. The server there may have restarted since the view.
	sent := answer.sent
	if v.sent.Before(sent) {
		sent = v.sent
	}
	v.epoch.confirmed.raise(sent)
	v.epoch.horizon.Extend(d.Rules().ShortTrustEnds(sent))
	return nil
}

// confirmForBatch is confirm, unless the last heartbeat or so has done that.
//
// Finding the Sentinels can take seconds, in which a short lease would run out
// although the late replica has come back. So a batch with leases waits for only a
// part of its shortest TTL, and the search goes on without it.
func (s *server) confirmForBatch(ctx context.Context, v *view, shortestTTL time.Duration) error {
	if v.epoch.confirmed.isAfter(time.Now().Add(-2 * s.deployment.beatEvery())) {
		return nil
	}
	if shortestTTL > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, shortestTTL/5)
		defer cancel()
	}
	_, err := share(ctx, s.deployment, "confirm "+s.address, func(ctx context.Context) (none struct{}, err error) {
		ctx, cancel := context.WithTimeout(ctx, 2*askTimeout)
		defer cancel()
		// Short trust counts from the view, if that is older than the confirmation.
		latest := v
		if time.Since(v.sent) > troubledViewLife {
			if latest, err = s.examineAlone(ctx); err != nil {
				return none, err
			}
		}
		return none, s.confirm(ctx, latest)
	})
	if err == nil && s.view.Load().epoch != v.epoch {
		return errSuperseded
	}
	return err
}
