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
	// heartbeatsPerTimeout is how often a session is heard from.
	heartbeatsPerTimeout = 24
	// longestRelayDelay is half of the longest tickTime that the proof allows for.
	longestRelayDelay = 5 * time.Second
)

// relayDelay bounds half a tick, since servers grant no timeout below two ticks.
func relayDelay(timeout time.Duration) time.Duration { return min(timeout/4, longestRelayDelay) }

// provable is how long a session with that timeout can be proved to last from
// any moment: the timeout, less the relay delay, a heartbeat, and a heartbeat for delays.
func provable(timeout time.Duration) time.Duration {
	return timeout - relayDelay(timeout) - 2*(timeout/heartbeatsPerTimeout)
}

// timeoutFor is the session timeout whose provable time is just above ttl.
func timeoutFor(ttl time.Duration) time.Duration {
	const longest = 24 * 24 * time.Hour // the protocol counts milliseconds in 31 bits
	ttl = min(ttl, longest)
	timeout := min(ttl*3/2, (ttl+longestRelayDelay)/(heartbeatsPerTimeout-2)*heartbeatsPerTimeout, longest)
	return timeout.Truncate(time.Millisecond) + 2*time.Millisecond
}

// proof works out how long a session lasts, from the traffic of one connection.
type proof struct {
	timeout time.Duration

	mu sync.Mutex
	// heard is a time after which the leader certainly heard of the session. It
	// starts at the handshake, which always goes to the leader.
	heard      time.Time
	heartbeats []heartbeat // answered since, oldest first
}

type heartbeat struct{ sent, answered time.Time }

func (p *proof) answered(b heartbeat) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.heartbeats) == heartbeatsPerTimeout {
		p.heartbeats = p.heartbeats[1:]
	}
	p.heartbeats = append(p.heartbeats, b)
}

// committed takes the time at which a committed write was sent, and returns the
// time before which the session cannot end.
func (p *proof) committed(sent time.Time) time.Time {
	p.mu.Lock()
	defer p.mu.Unlock()
	for len(p.heartbeats) > 0 && sent.Sub(p.heartbeats[0].answered) >= relayDelay(p.timeout) {
		p.heard, p.heartbeats = p.heartbeats[0].sent, p.heartbeats[1:]
	}
	return p.heard.Add(p.timeout)
}
