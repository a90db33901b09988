package redisio

import (
	"cmp"
	"context"
	_ "embed"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/holdfast-lock/holdfast/internal/redis/trust"
	"github.com/holdfast-lock/holdfast/store"
)

const (
	// listingLife is how long a client may not look at a server before it asks
	// again which replicas are listed: one may have come and been promoted.
	listingLife = 30 * time.Second

	// markerName ends the marker's key. No lock name has its first byte.
	markerName = "\xffepoch"
)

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
		args = []any{"eval", markerSource, 2, x.server.deployment.policy.Leases.FirstKey, x.markerKey}
	}
	return command(append(args, change...)...)
}

// checksMarker reports whether the scripts that grant can read the marker.
func (d *Deployment) checksMarker() bool {
	return d.heartbeat != nil && !d.Clustered() && !d.sharded.Load()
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

// mark finds the marker of the present epoch, begins one if there is none, and
// brings it up to date.
func (x *examination) mark(ctx context.Context) error {
	stored, known := trust.ParseMarker(x.stored), trust.Marker{}
	if x.last != nil {
		known = x.last.marker
		x.observed.Confirmed = x.last.epoch.confirmed.isAfter(x.sent.Add(-trust.DefaultGrace))
	}
	if err := x.list(ctx, known.Describes(x.info)); err != nil {
		return err
	}
	switch {
	case stored.Describes(x.info) && !x.shardLost:
		x.marker = stored
	case known.Describes(x.info) && !x.lostMarker():
		x.marker = known
	}
	if x.marker.Token == "" {
		x.begin(ctx, x.merge(known, stored), x.info.WasReplica && !known.IsFrom(x.info) && !stored.IsFrom(x.info))
	} else if x.wasDeposed(ctx) {
		x.begin(ctx, x.marker, false)
	}
	if x.blocked != nil {
		x.marker.Token = ""
		return nil
	}
	x.marker = x.marker.Update(x.observed)
	return x.store(ctx)
}

// lostMarker reports whether a marker that is missing shows a loss of leases. On a
// Cluster it may only have moved away with its slot.
func (x *examination) lostMarker() bool {
	d := x.server.deployment
	return d.heartbeat != nil && (!d.Clustered() || x.stored == "" && x.markerKey != "" && x.markerKey == x.last.storedAt)
}

// wasDeposed reports whether another server may have been the primary since x.marker
// was made. See [trust.Marker.MayHaveBeenDeposed].
func (x *examination) wasDeposed(ctx context.Context) bool {
	if x.last != nil && x.last.marker.Token == x.marker.Token {
		if renamed := x.last.epoch.renamed.Load(); renamed != nil {
			x.marker.ConfigEpoch = renamed.configEpoch
			return true
		}
	}
	before := x.marker.ConfigEpoch
	return x.server.deployment.hasShortTrust() && x.marker.MayHaveBeenDeposed(x.info) &&
		(!x.readConfigEpoch(ctx) || x.marker.ConfigEpoch != before)
}

// readConfigEpoch puts the Sentinels' number in x.marker, and reports true, if a
// majority names the server without delay.
func (x *examination) readConfigEpoch(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, briefAskTimeout)
	defer cancel()
	answer, err := x.server.deployment.topology.confirm(ctx, x.server, x.view)
	// A poll that was already under way may have answers from before the failover.
	if err != nil || answer.sent.Before(x.sent.Add(-askTimeout)) {
		return false
	}
	x.marker.ConfigEpoch = answer.configEpoch
	return true
}

// begin makes the marker of a new epoch, or sets x.blocked.
func (x *examination) begin(ctx context.Context, earlier trust.Marker, promoted bool) {
	d := x.server.deployment
	if earlier.Token == "" && d.hasShortTrust() {
		// This looks like the server's first use, unless a flush took the last marker.
		stats := command("info", "commandstats")
		x.observed.Server.Flushed = x.conn.exchange(ctx, 0, stats) != nil || trust.ParseInfo(text(stats.Val())).Flushed
	}
	x.marker = d.Rules().Begin(x.observed, earlier, rand.Uint64())
	switch {
	case !d.hasShortTrust() || x.marker.Began == 0:
		return
	case promoted:
		// Until a majority names a promoted server, the same majority can still confirm
		// the old primary, whose leases would then outlast this grace.
		x.blocked = d.topology.confirmPromotion(ctx, x)
	case x.marker.Watched && earlier.Token == "":
		x.readConfigEpoch(ctx) // a wrong number costs only one needless grace
	}
	// The grace begins now, and not when the clock was read.
	x.marker.Began += time.Since(x.clockSent).Milliseconds() + 1
}

// list finds out how many replicas Sentinel or the Cluster knows of.
func (x *examination) list(ctx context.Context, sameEpoch bool) error {
	if x.last != nil {
		x.listed = x.last.listed
	}
	if !sameEpoch || x.sent.Sub(x.last.sent) > listingLife {
		if listed, err := x.server.deployment.topology.countListed(ctx, x); err == nil {
			x.listed = listed
		} else if !sameEpoch {
			return err
		}
	}
	x.observed.Listed = x.listed
	return nil
}

// merge returns what two markers of earlier epochs pass on to the next.
func (x *examination) merge(known, stored trust.Marker) trust.Marker {
	earlier := cmp.Or(known, stored)
	earlier.Token, earlier.Watched = cmp.Or(known.Token, stored.Token), known.Watched || stored.Watched
	earlier.Replicas = max(known.Replicas, stored.Replicas)
	if !x.server.deployment.hasShortTrust() {
		// Without short trust, every call would fail until the old primary was back.
		earlier.Replicas = 0
	}
	return earlier
}

// hasShortTrust reports whether calls can go on while a replica is missing.
func (d *Deployment) hasShortTrust() bool { return d.heartbeat != nil && d.Rules().Grace > 0 }

// store writes the marker if it has changed and is of use to other clients.
func (x *examination) store(ctx context.Context) error {
	d, before := x.server.deployment, trust.ParseMarker(x.stored)
	if x.marker == before {
		x.storedAt = x.markerKey
		return nil
	}
	if x.markerKey == "" || d.heartbeat == nil && x.stored == "" && x.marker.Replicas == 0 {
		return nil
	}
	isNew := x.marker.Token != before.Token
	change, sent := x.markerCommand(x.stored, x.marker.String()), time.Now()
	if err := x.conn.exchange(ctx, 0, change); err != nil {
		return Classify(err)
	}
	if err := x.readMarker(change); err != nil {
		// A server that refuses writes grants nothing, but its holders still need this view.
		if isNew && !d.Clustered() && d.heartbeat != nil {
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
