package redisio

import (
	"cmp"
	"context"
	"math/rand/v2"
	"time"

	"github.com/holdfast-lock/holdfast/internal/redis/trust"
)

// listingLife is how long a client may not look at a server before it asks again
// which replicas are listed: one may have come and been promoted.
const listingLife = 30 * time.Second

// findEpoch takes the marker of the present epoch from the server or from the last
// view, or else begins a new epoch. Then it brings the stored marker up to date.
func (x *examination) findEpoch(ctx context.Context) error {
	stored, known := trust.ParseMarker(x.stored), trust.Marker{}
	if x.last != nil {
		known = x.last.marker
		x.observed.Confirmed = x.last.epoch.confirmed.isAfter(x.sent.Add(-trust.DefaultGrace))
	}
	if err := x.countListed(ctx, known.Describes(x.info)); err != nil {
		return err
	}
	switch {
	case stored.Describes(x.info) && !x.shardLost:
		x.marker = stored
	case known.Describes(x.info) && !x.lostMarker():
		x.marker = known
	}
	if x.marker.Token == "" {
		promoted := x.info.WasReplica && !known.IsFrom(x.info) && !stored.IsFrom(x.info)
		x.begin(ctx, x.merge(known, stored), promoted)
	} else if x.wasDeposed(ctx) {
		x.begin(ctx, x.marker, false)
	}
	if x.blocked != nil {
		x.marker.Token = "" // so the next examination tries again
		return nil
	}
	x.marker = x.marker.Update(x.observed)
	return x.store(ctx)
}

// lostMarker reports whether a marker that is missing shows a loss of leases. On a
// Cluster it may only have moved away with its slot.
func (x *examination) lostMarker() bool {
	d := x.server.deployment
	return d.hasLeases() && (!d.Clustered() || x.stored == "" && x.markerKey != "" && x.markerKey == x.last.storedAt)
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

// begin makes the marker of a new epoch, and sets x.blocked if its grace cannot begin
// yet. promoted is set if the server may have replaced another since the last marker.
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
	// The predecessor could be confirmed until these answers came. So the grace
	// begins now, and not when the clock was read.
	x.marker.Began += time.Since(x.clockSent).Milliseconds() + 1
}

// countListed finds out how many replicas Sentinel or the Cluster knows of.
func (x *examination) countListed(ctx context.Context, sameEpoch bool) error {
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
