package trust

import (
	"fmt"
	"strconv"
	"strings"
	"time"
)

// ForgetAfter is how long a replica is missing before it is no longer expected.
const ForgetAfter = 5 * time.Minute

// sentinelsReturn is how long Sentinels may need to connect to a new primary.
const sentinelsReturn = time.Minute

// Marker is what the clients of one server agree on about its epoch. Redis does
// not say when it was promoted, nor which replicas it used to have, so the first
// client to see an epoch stores a marker. Times are the server's, in milliseconds.
type Marker struct {
	// Token is random. A script that grants compares it with its client's, and so
	// notices a loss of data that the client has not heard of.
	Token         string
	RunID, ReplID string
	Eviction      Eviction
	// Began is when the grace began, or zero if none was needed.
	Began int64

	// Replicas is how many have been connected at once, less those forgotten.
	Replicas int
	// Forgotten is how many of the replicas that Sentinel or the Cluster lists are gone for good.
	Forgotten int
	// MissingSince is when a replica was first missed, or zero if none is missing.
	MissingSince int64
	// Watched is set if Sentinels watch the server.
	Watched bool

	// ConfigEpoch is Sentinel's number for the failover that last named the server.
	// Resyncs is [Info.Resyncs] as last seen. See [Marker.MayHaveBeenDeposed].
	ConfigEpoch, Resyncs int64
}

const markerFormat = "%s %q %q %s %d %d %d %d %t %d %d"

// String returns the stored form.
func (m Marker) String() string {
	return fmt.Sprintf(markerFormat,
		m.Token, m.RunID, m.ReplID, m.Eviction, m.Began, m.Replicas, m.Forgotten, m.MissingSince, m.Watched, m.ConfigEpoch, m.Resyncs)
}

// ParseMarker returns the zero Marker if text is none. It ignores further fields.
func ParseMarker(text string) (m Marker) {
	_, err := fmt.Fscanf(strings.NewReader(text), markerFormat,
		&m.Token, &m.RunID, &m.ReplID, &m.Eviction, &m.Began, &m.Replicas, &m.Forgotten, &m.MissingSince, &m.Watched,
		&m.ConfigEpoch, &m.Resyncs)
	if err != nil {
		return Marker{}
	}
	return m
}

// IsFrom reports whether server has neither restarted nor been promoted since m was made.
//
// The replication id also changes when a first replica or a backup tool attaches,
// but only a promotion keeps the old one as a second id.
func (m Marker) IsFrom(server Info) bool {
	return m.Token != "" && m.RunID == server.RunID && (m.ReplID == server.ReplID || !server.WasReplica)
}

// Describes reports whether m is about the server's present epoch. Turning
// eviction on counts as a new one, since the leases until then have no backup.
func (m Marker) Describes(server Info) bool { return m.IsFrom(server) && m.Eviction == server.Eviction }

// MayHaveBeenDeposed reports whether the Sentinels must be asked before m counts.
//
// Sentinel leaves a deposed primary running for seconds. If it then takes over
// again, its ids are unchanged, but it lacks the leases that its successor granted.
// While the successor is away, grants need a confirmation, which shows another
// ConfigEpoch. Once it is back as a replica they need none, but it has had to resync.
func (m Marker) MayHaveBeenDeposed(server Info) bool { return m.Watched && m.Resyncs != server.Resyncs }

// Observation is one look at a server.
type Observation struct {
	Server Info
	// Now is the server's time.
	Now int64
	// Listed is how many replicas Sentinel or the Cluster knows of, dead ones too.
	Listed int
	// Watched is set if a Sentinel is connected.
	Watched bool
	// Confirmed is set if the server has just been confirmed as the primary.
	Confirmed bool
}

// Begin returns the marker of a new epoch. earlier is the last marker that the
// client or the server has, if any.
func (r Rules) Begin(o Observation, earlier Marker, token uint64) Marker {
	m := Marker{
		Token: strconv.FormatUint(token|1<<63, 16), RunID: o.Server.RunID, ReplID: o.Server.ReplID,
		Eviction: o.Server.Eviction, Began: o.Now, Watched: earlier.Watched || o.Watched,
		ConfigEpoch: earlier.ConfigEpoch,
		// The server knows no replicas yet, and would seem to be alone. But the old
		// ones can still be promoted, and a deposed primary becomes one of them.
		Replicas: max(earlier.Replicas, o.Listed),
	}
	if earlier.Token == "" && r.lostNothing(o) {
		m.Began = 0
	}
	return m
}

// lostNothing reports whether the first use of a server can do without the grace.
func (r Rules) lostNothing(o Observation) bool {
	server := o.Server
	// A service that hides the replication ids hides a promotion too.
	neverReplicated := server.ReplID != "" && !server.WasReplica && server.Connected == 0 && o.Listed == 0
	mayHaveLostMarker := server.Flushed || server.Eviction == EvictsAnything && server.Evicted != 0
	// Uptime can read a second too high, and other clients may have a longer grace than this one.
	return neverReplicated && !mayHaveLostMarker && server.Uptime > max(r.Grace, DefaultGrace)+time.Second
}

// Expected returns how many replicas could be promoted.
//
// A primary that has restarted or was promoted knows no replicas, and Sentinel
// will promote one that has long been dead. So those that are listed count too,
// and while any is, no acknowledgement at all is never enough.
func (m Marker) Expected(o Observation) int {
	return max(m.Replicas, o.Server.Connected, o.Listed-m.Forgotten, min(o.Listed, 1))
}

// Update returns m with what o shows of the replicas and the Sentinels. A replica
// that is gone for good would mean short trust for ever, so it is forgotten in the end.
func (m Marker) Update(o Observation) Marker {
	connected := o.Server.Connected
	m.Replicas, m.Resyncs = max(m.Replicas, connected), o.Server.Resyncs
	if o.Listed > 0 {
		m.Forgotten = max(min(m.Forgotten, o.Listed-connected), 0)
	}
	missing := connected < max(m.Replicas, o.Listed-m.Forgotten)
	switch {
	case !missing:
		m.MissingSince = 0
	case m.MissingSince == 0:
		m.MissingSince = o.Now
	case o.Confirmed && o.Now-m.MissingSince >= ForgetAfter.Milliseconds():
		// Without a confirmation, the missing replica might be the new primary.
		m.Replicas, m.Forgotten, m.MissingSince = connected, max(o.Listed-connected, 0), 0
	}
	// A partition cuts the Sentinels off together with a replica, so their absence
	// counts only while all is well.
	m.Watched = o.Watched || m.Watched && (missing || o.Server.Responsive < connected || o.Now-m.Began < sentinelsReturn.Milliseconds())
	return m
}

// GraceLeft returns how much of the grace remains at the server's time now. It is
// never more than the grace, although that clock may have been set back.
func (r Rules) GraceLeft(m Marker, now int64) time.Duration {
	return r.Grace - time.Duration(min(max(now-m.Began, 0), r.Grace.Milliseconds()+1))*time.Millisecond
}
