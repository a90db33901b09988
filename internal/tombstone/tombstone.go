// Package tombstone decides when a release must leave a tombstone.
//
// An acquire that got no answer may still be on its way. If it arrived after the
// release, it would take the lock for a client that has left. So that release
// leaves a tombstone: a record in the store that makes a late acquire of the same
// claim do nothing. The store writes it. This package remembers which claims need one.
package tombstone

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/holdfast-lock/holdfast/store"
)

// retryMargin is how long past a claim's TTL its release may still be retried.
const retryMargin = 10 * time.Second

// Tracker remembers the claims with an acquire that may still arrive. Its zero
// value is ready, and it is safe for concurrent use.
//
// A claim stays from Unanswered or Abandoned until its release, so a store that
// refuses such a claim without a place in the line must release the claim itself.
type Tracker struct {
	size atomic.Int64 // of byID; it spares the usual, untracked claim the mutex
	mu   sync.Mutex
	byID map[string]*unresolved
}

// unresolved is why one claim's acquire may still arrive.
type unresolved struct {
	unanswered bool
	inFlight   []request
	// expiry is set by the first release, whose retries may never succeed.
	expiry *time.Timer
}

type request struct {
	done       <-chan struct{}
	unanswered func() bool
}

// Unanswered records an acquire that was sent, and failed in a way that does not
// prove that it will never run.
func (t *Tracker) Unanswered(c *store.Claim) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.track(c).unanswered = true
}

// Abandoned records an acquire that was still in flight when its caller left.
// Once done is closed, unanswered says whether it ended as [Tracker.Unanswered] describes.
func (t *Tracker) Abandoned(c *store.Claim, done <-chan struct{}, unanswered func() bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	d := t.track(c)
	d.settle()
	d.inFlight = append(d.inFlight, request{done, unanswered})
}

// Tracks reports whether c has had an unanswered or abandoned acquire since its last release.
func (t *Tracker) Tracks(c *store.Claim) bool { return t.find(c) != nil }

// Needed is called before each release of c, and reports whether that release must
// leave a tombstone. An answer spares one, so the first call waits up to maxWait for
// the abandoned acquires. After true, call Forget once the tombstone is written.
func (t *Tracker) Needed(ctx context.Context, c *store.Claim, maxWait time.Duration) bool {
	d := t.find(c)
	if d == nil {
		return false
	}
	t.mu.Lock()
	if d.expiry == nil {
		d.expiry = time.AfterFunc(max(c.TTL, c.Keep)+retryMargin, func() { t.Forget(c) })
	} else {
		maxWait = 0
	}
	t.mu.Unlock()
	ctx, cancel := context.WithTimeout(ctx, maxWait)
	defer cancel()
	if !t.await(ctx, d) {
		return true
	}
	t.Forget(c)
	return false
}

// AwaitAnswers waits for the abandoned acquires of c, and reports whether all of its
// acquires were answered before ctx ended. Its tombstone then has no more use.
// It reports false for a claim that is not tracked.
func (t *Tracker) AwaitAnswers(ctx context.Context, c *store.Claim) bool {
	d := t.find(c)
	return d != nil && t.await(ctx, d)
}

// Forget drops what is known of c.
func (t *Tracker) Forget(c *store.Claim) {
	if t.size.Load() == 0 {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if d := t.byID[c.ID]; d != nil && d.expiry != nil {
		d.expiry.Stop()
	}
	delete(t.byID, c.ID)
	t.size.Store(int64(len(t.byID)))
}

func (t *Tracker) find(c *store.Claim) *unresolved {
	if t.size.Load() == 0 {
		return nil
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.byID[c.ID]
}

func (t *Tracker) track(c *store.Claim) *unresolved {
	if t.byID == nil {
		t.byID = map[string]*unresolved{}
	}
	if t.byID[c.ID] == nil {
		t.byID[c.ID] = &unresolved{}
		t.size.Store(int64(len(t.byID)))
	}
	return t.byID[c.ID]
}

func (t *Tracker) await(ctx context.Context, d *unresolved) (answered bool) {
	t.mu.Lock()
	pending := slices.Clone(d.inFlight)
	t.mu.Unlock()
	for _, r := range pending {
		select {
		case <-r.done:
		case <-ctx.Done():
		}
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	d.settle()
	return !d.unanswered && len(d.inFlight) == 0
}

// settle takes in the requests that have ended.
func (d *unresolved) settle() {
	d.inFlight = slices.DeleteFunc(d.inFlight, func(r request) bool {
		select {
		case <-r.done:
			d.unanswered = d.unanswered || r.unanswered()
			return true
		default:
			return false
		}
	})
}
