package doctor

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/holdfast-lock/holdfast"
	"github.com/holdfast-lock/holdfast/cmd/holdfast/internal/deadlock"
	"github.com/holdfast-lock/holdfast/storeurl"
)

// trialName is a name that no user's lock has.
func trialName() string { return "holdfast-doctor-" + rand.Text() }

// trialOptions are those of every client that takes a trial lock.
func trialOptions(more ...holdfast.Option) []holdfast.Option {
	return append(more, holdfast.Label("holdfast doctor"), holdfast.Logger(slog.New(slog.DiscardHandler)))
}

// tryLocks has two clients contend for a random name, as two processes would.
func (r *Report) tryLocks(ctx context.Context, rawURL string, options ...holdfast.Option) {
	ctx, cancel := context.WithTimeout(ctx, 3*stepTimeout)
	defer cancel()
	took, err := contend(ctx, rawURL, append(trialOptions(options...), holdfast.Wait(stepTimeout)))
	if err != nil {
		r.fail("locks", "a trial lock failed", err, "mend any other failure first; otherwise the message names the cause")
		return
	}
	r.ok("locks", fmt.Sprintf("a lock excluded a second client, then passed to it with a higher fence; taking it took %v",
		took.Round(10*time.Microsecond)))
}

// contend returns how long one acquire took on an open connection.
func contend(ctx context.Context, rawURL string, options []holdfast.Option) (took time.Duration, err error) {
	var clients [2]*holdfast.Client
	for i := range clients {
		clients[i], err = storeurl.Open(ctx, rawURL, options...)
		if err != nil {
			return 0, err
		}
		defer clients[i].Close() // which releases whatever a failed step left held
	}
	name := trialName()
	first, err := clients[0].Lock(ctx, name)
	if err != nil {
		return 0, err
	}
	switch _, err := clients[1].TryLock(ctx, name); {
	case err == nil:
		return 0, errors.New("two clients held one name at once, so they do not reach the same data")
	case !errors.Is(err, holdfast.ErrBusy):
		return 0, err
	}
	if _, err := clients[1].Inspect(ctx, name); err != nil {
		return 0, err
	}
	if err := first.Unlock(ctx); err != nil {
		return 0, err
	}
	started := time.Now()
	second, err := clients[1].Lock(ctx, name)
	if err != nil {
		return 0, err
	}
	took = time.Since(started)
	if second.Fence() <= first.Fence() {
		return 0, fmt.Errorf("fence %d came after %d", second.Fence(), first.Fence())
	}
	return took, second.Unlock(ctx)
}

// lookForDeadlocks reads the real locks, if the trial showed that locks work. It
// adds a finding only for a deadlock, so it claims nothing about a store that is
// too large to list in time.
func (r *Report) lookForDeadlocks(ctx context.Context, rawURL string) {
	if !slices.ContainsFunc(r.Findings, func(f Finding) bool { return f.Check == "locks" && f.Status == OK }) {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, 2*stepTimeout)
	defer cancel()
	locks, err := storeurl.Open(ctx, rawURL, trialOptions()...)
	if err != nil {
		return
	}
	defer locks.Close()
	var contended []holdfast.Entry
	listing, stopListing := context.WithTimeout(ctx, stepTimeout)
	defer stopListing()
	for entry, err := range locks.List(listing, "") {
		if err == nil && len(entry.Waiters) > 0 {
			contended = append(contended, entry)
		}
	}
	cycles, _ := deadlock.Find(ctx, locks, contended) // after an error there are none to show
	for _, cycle := range cycles {
		r.warn("deadlock", "possible deadlock: "+cycle.String(),
			"holdfast break one of these names; then take them together with LockAll, or always in one order")
	}
}
