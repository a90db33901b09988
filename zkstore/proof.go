package zkstore

import (
	"sync"
	"time"
)

// Only the leader expires sessions. A follower answers reads by itself, even when
// it is cut off, and tells the leader which sessions it has heard from only every
// half tick. So an answer proves nothing until a write that was sent half a tick
// after it has been committed through the same connection.

const (
	// beatsPerTimeout is how often a session is heard from.
	beatsPerTimeout = 24
	// longestRelay is half of the longest tickTime that the proof allows for.
	longestRelay = 5 * time.Second
)

// relay bounds half a tick, since servers grant no timeout below two ticks.
func relay(timeout time.Duration) time.Duration { return min(timeout/4, longestRelay) }

// provable is how long a session with that timeout can be proved to last from
// any moment: the timeout, less the relay, a beat, and a beat for delays.
func provable(timeout time.Duration) time.Duration {
	return timeout - relay(timeout) - 2*(timeout/beatsPerTimeout)
}

// timeoutFor is the session timeout whose provable time is just above ttl.
func timeoutFor(ttl time.Duration) time.Duration {
	const longest = 24 * 24 * time.Hour // the protocol counts milliseconds in 31 bits
	ttl = min(ttl, longest)
	timeout := min(ttl*3/2, (ttl+longestRelay)/(beatsPerTimeout-2)*beatsPerTimeout, longest)
	return timeout.Truncate(time.Millisecond) + 2*time.Millisecond
}

// proof works out how long a session lasts, from the traffic of one link.
type proof struct {
	timeout time.Duration

	mu sync.Mutex
	// heard is a time after which the leader certainly heard of the session. It
	// starts at the handshake, which always goes to the leader.
	heard time.Time
	beats []beat // answered since, oldest first
}

type beat struct{ sent, answered time.Time }

func (p *proof) answered(b beat) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.beats) == beatsPerTimeout {
		p.beats = p.beats[1:]
	}
	p.beats = append(p.beats, b)
}

// committed takes the time at which a committed write was sent, and returns the
// time before which the session cannot end.
func (p *proof) committed(sent time.Time) time.Time {
	p.mu.Lock()
	defer p.mu.Unlock()
	for len(p.beats) > 0 && sent.Sub(p.beats[0].answered) >= relay(p.timeout) {
		p.heard, p.beats = p.beats[0].sent, p.beats[1:]
	}
	return p.heard.Add(p.timeout)
}
