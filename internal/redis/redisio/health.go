package redisio

import (
	"cmp"
	"context"
	"time"

	"github.com/holdfast-lock/holdfast/internal/redis/trust"
)

// Health describes one primary as durable calls would find it now.
type Health struct {
	// Addr is the address that was dialled.
	Addr string
	// Epoch is as [Deployment.Epoch].
	Epoch string
	// GraceLeft is how long the server will still grant nothing.
	GraceLeft time.Duration
	// Online is how many replicas respond, of the Expected ones.
	Online, Expected int
	// Confirmation says what confirms the server as the primary while a replica is
	// missing, and Unconfirmed why that fails now. It is tried only if there are replicas.
	Confirmation string
	Unconfirmed  error
	Eviction     trust.Eviction
	// Sharded is set if one address has shards behind it.
	Sharded bool
	// Err is why nothing can be granted safely, or why the server could not be examined.
	Err error
}

// Health examines every primary, in order of address.
func (d *Deployment) Health(ctx context.Context) ([]Health, error) {
	servers, err := d.allServers(ctx)
	all := make([]Health, len(servers))
	for i, s := range servers {
		all[i] = s.health(ctx)
	}
	return all, err
}

func (s *server) health(ctx context.Context) Health {
	d := s.deployment
	v, err := s.examineAlone(ctx)
	if err != nil {
		return Health{Addr: s.address, Err: err}
	}
	h := Health{
		Addr: cmp.Or(s.address, v.address), Epoch: v.info.Epoch(), Online: v.info.Responsive, Expected: v.expected,
		Confirmation: d.topology.confirmedBy(v), Eviction: v.info.Eviction, Sharded: d.sharded.Load(),
	}
	h.GraceLeft, err = v.epoch.Pause()
	if v.expected > 0 {
		h.Unconfirmed = s.confirm(ctx, v)
	}
	h.Err = cmp.Or(v.refusal, err)
	// A server that does not identify itself shows no replicas either.
	if evidence := v.evidence(v.info.Responsive); h.Err == nil && !v.unidentified && d.Rules().Decide(evidence).Trust == trust.None {
		h.Err = shortfall(h.Online, d.Rules().Needed(v.expected), "are online", h.Unconfirmed)
	}
	return h
}
