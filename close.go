package holdfast

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/holdfast-lock/holdfast/store"
)

const (
	// stopTime is how long Close gives holders to notice, stop and unlock.
	stopTime = 2 * time.Second
	// closeWait is how long Close waits for the next release to be confirmed.
	closeWait = 2 * time.Second
)

// Shutdown closes the client once its holders have finished. It ends waits and
// refuses new calls with [ErrClosed], and goes on renewing the leases. A holder
// may still take other locks, with a context that carries its lease.
//
// If ctx ends first, Shutdown calls [Client.Close] and returns ctx's error.
func (c *Client) Shutdown(ctx context.Context) error {
	if ctx == nil {
		return store.Invalid("the context is nil")
	}
	c.stopAccepting()
	if c.awaitHolders(ctx) {
		return c.Close()
	}
	return errors.Join(contextError(ctx), c.Close())
}

// Close ends all waits and leases with [ErrClosed] and closes the store. Holders
// get two seconds to stop and unlock. Then Close releases the leases that are
// left, and their Unlock fails with [ErrLost]. The lock of a [Client.Do] that is
// still running is not taken away: it lasts, unrenewed, until its function returns.
//
// Close is safe to call twice, and returns in bounded time, with an error if a
// release could not be confirmed. To let holders finish, use [Client.Shutdown].
func (c *Client) Close() error { return c.close() }

func (c *Client) closeOnce() error {
	c.endLeases()
	c.endWaits()
	// Releasing at once would let the next holder in while this one still works.
	ctx, cancel := context.WithTimeout(context.Background(), stopTime)
	defer cancel()
	if !c.awaitHolders(ctx) {
		c.takeLeasesAway()
	}
	more, err := c.awaitReleases()
	if more == nil {
		return errors.Join(err, c.stop())
	}
	go c.stopAfterFunctions(more)
	return err
}

func (c *Client) closed() bool { return c.closedAt.Load() != 0 }

// refuses reports whether a call with ctx comes too late. During Shutdown a
// holder is still served, since it may need another lock to finish.
func (c *Client) refuses(ctx context.Context) bool {
	return c.accepting.Err() != nil && (c.open.Err() != nil || !c.isHolder(ctx))
}

func (c *Client) isHolder(ctx context.Context) bool {
	for ctx := contextOf(ctx); ctx != nil; ctx = ctx.outer {
		if s := ctx.lease.state; s.client == c && !s.unlocked() {
			return true
		}
	}
	return false
}

// leases returns the leases that still have a grant. One with several names
// appears once for each. It needs c.mu.
func (c *Client) leases() []*leaseState {
	var leases []*leaseState
	for _, g := range c.watchdog.grants {
		for _, h := range g.holds {
			// A hold with no lease belongs to a call that will find the client closed.
			if h.lease != nil {
				leases = append(leases, h.lease)
			}
		}
	}
	return leases
}

func (c *Client) endLeases() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.closedAt.Store(int64(c.now()))
	for _, s := range c.leases() {
		s.end(ErrClosed)
	}
}

func (c *Client) takeLeasesAway() {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := c.now()
	for _, s := range slices.DeleteFunc(c.leases(), func(s *leaseState) bool { return s.working }) {
		if s.unlocked() {
			continue
		}
		s.takenAway = true
		for _, freed := range s.detach(now, nil) {
			freed.releaseLater()
		}
	}
}

// awaitHolders reports whether every grant was unlocked or ran out before ctx ended.
func (c *Client) awaitHolders(ctx context.Context) bool {
	for {
		c.mu.Lock()
		held, changed := len(c.watchdog.grants), c.nextChange()
		c.mu.Unlock()
		if held == 0 {
			return true
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return false
		}
	}
}

// awaitReleases waits until the only claims left are those that running
// functions hold. If there are any, it returns a channel that tells of a change.
func (c *Client) awaitReleases() (more <-chan struct{}, err error) {
	for {
		c.mu.Lock()
		changed, pending := c.nextChange(), c.claims
		if more = nil; c.working > 0 && len(c.watchdog.grants) > 0 {
			more, pending = changed, pending-len(c.watchdog.grants)
		}
		c.mu.Unlock()
		if pending == 0 {
			return more, nil
		}
		select {
		case <-changed:
		case <-time.After(closeWait):
			return more, fmt.Errorf("%w: %d claims were not released and will expire", ErrUnavailable, pending)
		}
	}
}

// stopAfterFunctions keeps the store open for the releases of running
// functions. Their leases are not renewed, so it ends within a TTL.
func (c *Client) stopAfterFunctions(more <-chan struct{}) {
	for ; more != nil; more, _ = c.awaitReleases() {
		<-more
	}
	if err := c.stop(); err != nil {
		c.logger.Warn("holdfast: closing the store failed", "error", err)
	}
}

func (c *Client) stop() error {
	c.mu.Lock()
	c.watchdog.stop()
	c.mu.Unlock()
	c.endWork()
	c.renewals.close()
	c.cleanups.close()
	if c.store == nil {
		return nil
	}
	defer disown(c.store)
	return c.store.Close()
}

// nextChange returns a channel that is closed when a grant or a claim ends. It needs c.mu.
func (c *Client) nextChange() <-chan struct{} {
	if c.changed == nil {
		c.changed = make(chan struct{})
	}
	return c.changed
}

// announceChange needs c.mu.
func (c *Client) announceChange() {
	if c.changed != nil {
		close(c.changed)
		c.changed = nil
	}
}
