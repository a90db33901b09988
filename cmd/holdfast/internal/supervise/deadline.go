package supervise

import "time"

// DefaultGrace leaves most of a lease for riding out an outage, and most of an
// AtMost time, which is zero if there is none, for the work.
func DefaultGrace(ttl, atMost time.Duration) time.Duration {
	grace := min(ttl/6, 10*time.Second)
	if atMost > 0 {
		grace = min(grace, atMost/10)
	}
	return grace
}

// MaxGrace is the longest grace that a lease of that length always has room for.
// Such a lease is trusted for at least nine tenths of its length.
func MaxGrace(length time.Duration) time.Duration { return length / 10 * 3 }

// deadline is when the command gets TERM and KILL unless the lease is renewed.
// Both are readings of the clock that all processes of the host share, so a
// message that is read late still means the same.
type deadline struct{ Term, Kill time.Duration }

// pollInterval is how soon the holder finds that the end of its lease has moved. The
// end can come closer at any time, as when the store's server is replaced.
const pollInterval = 50 * time.Millisecond

// plan returns the deadline for a lease that is trusted for left from now. The
// grace gets at most a third of that. A store may trust a lease for far less than
// its TTL, and a whole grace would then bring TERM before the next renewal.
func plan(now, left, grace time.Duration) deadline {
	kill := now + left - min(left/20, 250*time.Millisecond) // dying takes time too
	return deadline{Term: kill - min(grace, left/3), Kill: kill}
}

// nextPoll is how long to wait before looking at the lease again.
func (d deadline) nextPoll(now time.Duration) time.Duration {
	next := d.Term
	if now >= next {
		next = d.Kill
	}
	return min(max((next-now)/16, time.Millisecond), pollInterval)
}
