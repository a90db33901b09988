package redisio

import (
	"context"
	_ "embed"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/holdfast-lock/holdfast/internal/redis/trust"
	"github.com/holdfast-lock/holdfast/store"
)

// markerName ends the marker's key. No lock name has its first byte.
const markerName = "\xffepoch"

// markerSource is sent in full each time, since a NOSCRIPT would cost a round trip.
//
//go:embed marker.lua
var markerSource string

// markerKey returns where the server keeps its marker, or nothing.
func (s *server) markerKey() string {
	d := s.deployment
	if !d.Clustered() {
		return d.policy.Prefix + markerName
	}
	// Every process can work out a node's highest slot, and resharding tools move
	// the lowest slots first.
	if slot, found := d.cluster.highestSlot(s); found {
		return d.policy.Prefix + Tag(slot) + markerName
	}
	return ""
}

// markerCommand reads the marker or, given its old and new values, replaces it.
func (x *examination) markerCommand(change ...any) *redis.Cmd {
	args := []any{"eval", markerSource, 1, x.markerKey}
	if x.server.deployment.checksMarker() {
		// A proxy that routes by the first key must take this where the grants go.
		args = []any{"eval", markerSource, 2, x.server.deployment.policy.Leases.FirstKey, x.markerKey}
	}
	return command(append(args, change...)...)
}

// checksMarker reports whether the scripts that grant can read the marker.
func (d *Deployment) checksMarker() bool {
	return d.hasLeases() && !d.Clustered() && !d.sharded.Load()
}

func (x *examination) readMarker(marker *redis.Cmd) error {
	reply, err := marker.Result()
	if err != nil || x.markerKey == "" {
		return Classify(err)
	}
	if why, refused := element(reply, 1).(string); refused {
		x.refusal = fmt.Errorf("%w: Redis refuses TIME in scripts, which holdfast cannot do without; allow it (in an ACL, +time), "+
			"or use another service or store: %s", store.ErrUnsupported, why)
	}
	x.stored, x.observed.Now = text(element(reply, 0)), integer(element(reply, 1))
	return nil
}

// store writes the marker if it has changed and is of use to other clients.
func (x *examination) store(ctx context.Context) error {
	d, before := x.server.deployment, trust.ParseMarker(x.stored)
	if x.marker == before {
		x.storedAt = x.markerKey
		return nil
	}
	if x.markerKey == "" || !d.hasLeases() && x.stored == "" && x.marker.Replicas == 0 {
		return nil
	}
	isNew := x.marker.Token != before.Token
	change, sent := x.markerCommand(x.stored, x.marker.String()), time.Now()
	if err := x.conn.exchange(ctx, 0, change); err != nil {
		return Classify(err)
	}
	if err := x.readMarker(change); err != nil {
		// A server that refuses writes grants nothing, but its holders still need this view.
		if isNew && !d.Clustered() && d.hasLeases() {
			x.blocked, x.marker.Token = err, ""
		}
		return nil
	}
	x.clockSent, x.clockRead = sent, time.Now()
	// Another client may have written first. Its marker will do, unless it only
	// updated the one whose epoch is over.
	winner := trust.ParseMarker(x.stored)
	if !winner.Describes(x.info) || isNew && winner.Token == before.Token {
		return errSuperseded
	}
	x.marker, x.storedAt = winner.Update(x.observed), x.markerKey
	return nil
}
