package holdfast

import (
	"errors"
	"fmt"
	"slices"
	"time"
)

// closePatience is how long Close waits for the next release to be confirmed.
const closePatience = 2 * time.Second

func (c *Client) shutDown() error {
	c.endLeases()
	c.endWaits()
	stillWorking, err := c.drain()
	if !stillWorking {
		return errors.Join(err, c.stop())
	}
	// The store must outlive the running functions, whose leases expire within a TTL.
	go func() {
		for working := true; working; working, _ = c.drain() {
			<-c.progress
		}
		if err := c.stop(); err != nil {
			c.logger.Warn("holdfast: closing the store failed", "error", err)
		}
	}()
	return err
}

func (c *Client) endLeases() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.closed = true
	now := c.now()
	for _, g := range slices.Clone(c.watchdog.grants) {
		for _, h := range slices.Clone(g.holds) {
			if h.lease == nil {
				continue // its call will see that the client is closed
			}
			h.lease.end(ErrClosed)
			if !h.lease.working && !h.lease.unlocked() {
				for _, freed := range h.lease.detach(now, nil) {
					freed.releaseLater()
				}
			}
		}
	}
}

// drain waits until the only claims left are those that running functions hold,
// and reports whether there are any.
func (c *Client) drain() (stillWorking bool, err error) {
	for {
		c.mu.Lock()
		pinned := 0
		if c.working > 0 {
			pinned = len(c.watchdog.grants)
		}
		pending := c.claims - pinned
		c.mu.Unlock()
		if pending == 0 {
			return pinned > 0, nil
		}
		select {
		case <-c.progress:
		case <-time.After(closePatience):
			return pinned > 0, fmt.Errorf("%w: %d claims were not released and will expire", ErrUnavailable, pending)
		}
	}
}

func (c *Client) stop() error {
	c.mu.Lock()
	c.watchdog.stop()
	c.mu.Unlock()
	c.endWork()
	c.renewals.close()
	c.chores.close()
	if c.store == nil {
		return nil
	}
	return c.store.Close()
}

// signal fills a channel of capacity one, if it is empty.
func signal(channel chan<- struct{}) {
	select {
	case channel <- struct{}{}:
	default:
	}
}
