// Package trust decides when a Redis server may grant a lease, and for how long
// the lease can be relied on. It does no I/O; package redisio gathers the facts.
//
// A server can forget a lease: it restarts, or another that never heard of the
// lease takes its place. An epoch is the time between two such events. Three
// rules keep a forgotten lease from having a second holder:
//
//  1. Heartbeat. A client with leases asks for the epoch twice a second. In a new
//     epoch it trusts them only until the grace ends, unless a renewal succeeds.
//  2. Grace. A new epoch grants nothing for the grace, 3 s by default. That is the
//     time that the earlier holders have for rule 1.
//  3. Short trust. A lease that some replica lacks is trusted only for the grace,
//     counted from the last confirmation: proof that its server is still the
//     primary. A successor's grace starts after that, so the lease ends first.
//
// [Rules.Decide] applies them to one grant. [Marker] says when an epoch begins, and
// how many replicas to expect.
package trust

import "time"

// DefaultGrace is long enough for several heartbeats, one of which may time out.
const DefaultGrace = 3 * time.Second

// Rule is a set of the three rules.
type Rule uint32

// The rules.
const (
	Heartbeat Rule = 1 << iota
	Grace
	ShortTrust
)

// Rules are a client's settings.
type Rules struct {
	Grace time.Duration
	// Replicas, if set, is how many replicas must acknowledge. It replaces rule 3.
	Replicas *int
	// Disabled is for tests, which show that each rule is needed.
	Disabled Rule
}

// Evidence is what is known about a server and about one batch of writes to it.
type Evidence struct {
	// GraceLeft is how much of the epoch's grace remains.
	GraceLeft time.Duration
	// Expected is how many replicas could be promoted, connected or not.
	Expected int
	// Acknowledged is how many replicas have the writes.
	Acknowledged int
	// ShortTrustLeft is the time from now to [Rules.ShortTrustEnds] of the last confirmation.
	ShortTrustLeft time.Duration
}

// Level is how far a lease can be trusted.
type Level int

// The levels.
const (
	// None means that the grant or renewal must not be reported.
	None Level = iota
	// Short lasts until [Rules.ShortTrustEnds], which each confirmation moves on.
	Short
	// Full lasts for the lease's TTL.
	Full
)

// Decision is the outcome of [Rules.Decide].
type Decision struct {
	// Pause is how long the server must still grant nothing. Renewals go on.
	Pause time.Duration
	Trust Level
}

// Decide says whether a lease may be granted, and for how long it is trusted.
func (r Rules) Decide(e Evidence) Decision {
	var d Decision
	// A holder from the last epoch may not know yet that its lease is forgotten.
	if r.Disabled&Grace == 0 {
		d.Pause = max(e.GraceLeft, 0)
	}
	switch {
	case e.Acknowledged >= r.Needed(e.Expected):
		// Whichever replica is promoted has the lease.
		d.Trust = Full
	case r.Replicas != nil:
		// The user asked for that many copies.
		d.Trust = None
	case r.Disabled&ShortTrust != 0:
		d.Trust = Full
	case e.ShortTrustLeft > r.Grace/3:
		// The replica that lacks the lease may be promoted, but it grants nothing
		// until this trust has ended. With less time left than a heartbeat may
		// take, the lease would only be lost at once.
		d.Trust = Short
	default:
		// This may be the cut-off side of a partition.
		d.Trust = None
	}
	return d
}

// Needed is how many replicas must acknowledge a lease for it to have full trust.
func (r Rules) Needed(expected int) int {
	if r.Replicas != nil {
		return *r.Replicas
	}
	return expected
}

// margin lets a holder stop before the grace ends, although its timers run late.
// It is half a second of the default grace, so short trust lasts 2.5 s.
func (r Rules) margin() time.Duration { return r.Grace / 6 }

// ShortTrustEnds returns when short trust ends, given when its confirmation was sent.
func (r Rules) ShortTrustEnds(confirmationSent time.Time) time.Time {
	return confirmationSent.Add(r.Grace - r.margin())
}

// renewalTime is how long leases last, unrenewed, when a new epoch is found late.
const renewalTime = time.Second

// CutOff returns until when the leases of an earlier epoch are trusted, unless
// they are renewed. graceEnds must not be later than the real end of the grace.
//
// A client that comes after the grace can prevent nothing by stopping at once,
// and would give up every lease that the server still has. It asks first.
func (r Rules) CutOff(now, graceEnds time.Time) time.Time {
	if graceEnds.After(now) {
		return graceEnds.Add(-r.margin())
	}
	return now.Add(renewalTime)
}
