package holdfast

import (
	"context"
	"errors"
	"slices"
	"time"
)

const (
	// firstReleaseTimeout leaves time within unlockTimeout for a second try.
	firstReleaseTimeout = time.Second
	unlockTimeout       = 3 * time.Second
	// abandonTimeout is how long a failed call waits to see its place given up.
	abandonTimeout = 100 * time.Millisecond
)

// release takes a claim out of the store. It tries until the claim has expired.
type release struct {
	claim     *claim
	keepUntil instant // the end of AtLeast
	giveUp    instant
	failures  int
	outcome   chan error // receives the final result; set at the first failure
}

// run makes the first attempt here and the others in the background, for which
// it waits up to maxWait. It fails with ErrLost only if the first attempt found
// the claim gone: to a later one, "released by the first" looks the same.
func (r *release) run(now instant, maxWait time.Duration) error {
	err := r.attempt(r.claim.client.releaseTimeouts.from(now), now)
	if !errors.Is(err, ErrUnavailable) {
		r.claim.finish()
		return err
	}
	retrying := *r
	retrying.giveUp, retrying.outcome = now.add(max(r.claim.TTL, r.claim.Keep, unlockTimeout)), make(chan error, 1)
	retrying.retryLater()
	if maxWait == 0 {
		return err
	}
	select {
	case final := <-retrying.outcome:
		return final
	case <-time.After(maxWait - r.claim.client.now().sub(now)):
	case <-r.claim.client.running.Done():
	}
	return err
}

func (r *release) attempt(ctx context.Context, now instant) error {
	err := r.claim.client.store.Release(ctx, &r.claim.Claim, max(r.keepUntil.sub(now), 0))
	if err != nil && ctx.Err() != nil {
		return errNoAnswer
	}
	return err
}

func (r *release) retryLater() {
	r.failures++
	time.AfterFunc(backoff(r.failures), func() { r.claim.client.cleanups.add(r.retry) })
}

func (r *release) retry() {
	ctx, cancel := context.WithTimeout(r.claim.client.running, min(firstReleaseTimeout*time.Duration(r.failures), attemptTimeout))
	defer cancel()
	err := r.attempt(ctx, r.claim.client.now())
	if errors.Is(err, ErrUnavailable) && r.claim.client.now() < r.giveUp {
		r.retryLater()
		return
	}
	if errors.Is(err, ErrLost) {
		err = nil
	}
	r.claim.finish()
	r.outcome <- err
}

// finish records that the client has done all it will for cl.
func (cl *claim) finish() {
	c := cl.client
	c.mu.Lock()
	defer c.mu.Unlock()
	c.claims--
	if g := &cl.grant; g.queue != nil {
		g.queue.released(g)
	}
	cl.endLongWait()
	c.announceChange()
}

// abandon gives up a claim that was not granted, as far as its caller knows.
func (cl *claim) abandon() {
	if !cl.inStore {
		cl.finish()
		return
	}
	tried := make(chan struct{})
	cl.client.cleanups.add(func() {
		defer close(tried)
		_ = (&release{claim: cl}).run(cl.client.now(), 0) // the claim expires if this fails
	})
	if cl.hanging {
		return
	}
	select {
	case <-tried:
	case <-time.After(abandonTimeout):
	}
}

// release frees a grant that has been retired.
func (g *grant) release(now instant, maxWait time.Duration) error {
	if g.access != nil {
		if writeAndRelease([]*grant{g}, now) {
			return nil
		}
		now = g.client.now()
	}
	return (&release{claim: g.claim, keepUntil: g.keepUntil}).run(now, maxWait)
}

func (g *grant) releaseLater() {
	g.client.cleanups.add(func() { _ = g.release(g.client.now(), 0) }) // the grant expires if this fails
}

// releaseAll frees grants side by side, so that they share a round trip.
func releaseAll(grants []*grant, now instant) error {
	if len(grants) == 1 {
		return grants[0].release(now, unlockTimeout)
	}
	if writeAndRelease(grants, now) {
		return nil
	}
	// Without the copy, Unlock could not keep its list of grants on the stack.
	copied, errs := slices.Clone(grants), make([]error, len(grants))
	sideBySide(len(copied), func(i int) { errs[i] = copied[i].release(now, unlockTimeout) })
	return errors.Join(errs...)
}

// rollBack gives up holds that never became a lease. AtLeast does not apply to
// them, and nil entries are skipped.
func (c *Client) rollBack(holds []*hold) {
	now := c.now()
	var freed []*grant
	c.mu.Lock()
	for _, h := range holds {
		if h != nil && h.drop(now) {
			freed = append(freed, h.grant)
		}
	}
	c.mu.Unlock()

	tried := make(chan struct{}, len(freed))
	for _, g := range freed {
		c.cleanups.add(func() {
			_ = g.release(now, 0) // the grant expires if this fails
			tried <- struct{}{}
		})
	}
	timeout := time.After(abandonTimeout)
	for range freed {
		select {
		case <-tried:
		case <-timeout:
			return
		}
	}
}
