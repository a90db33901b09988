package redlock

import (
	"sync"
	"time"
)

// clock estimates the time on the node that is furthest ahead, in microseconds.
//
// Nodes that take their fences from one proposed time offer the same fence, and
// so have recorded it without a second round. Safety does not rest on the
// estimate: a node never offers a fence below one that it knows.
type clock struct {
	mu     sync.Mutex
	micros int64 // zero until a node has answered
	at     time.Time
}

// estimate runs 1% slow, so that fences never lead the nodes' clocks.
func (c *clock) estimate(now time.Time) int64 {
	if c.micros == 0 {
		return 0
	}
	return c.micros + now.Sub(c.at).Microseconds()*99/100
}

func (c *clock) observe(micros int64, received time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if micros > c.estimate(received) {
		c.micros, c.at = micros, received
	}
}

func (c *clock) propose(now time.Time) int64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.estimate(now)
}
