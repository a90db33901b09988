package supervise

import (
	"context"
	"errors"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/holdfast-lock/holdfast"
)

const (
	// contactTimeout is how long a store may take over its first answer, unless the job sets a wait.
	contactTimeout = 30 * time.Second
	// slowTry is the time from which a failed try counts as unanswered. A try gives the store 3 s.
	slowTry = 2500 * time.Millisecond
	// The pause between tries doubles from firstPause to longestPause. Many runs that
	// start together can be what makes the store slow, and must give it room.
	firstPause   = 200 * time.Millisecond
	longestPause = 5 * time.Second
)

// acquire starts with a try, to find out whether the store is there at all.
func (j Job) acquire(ctx context.Context, locks *holdfast.Client) (*holdfast.Lease, error) {
	started := time.Now()
	lease, err := j.firstAnswer(ctx, locks)
	if j.Wait == 0 || !errors.Is(err, holdfast.ErrBusy) {
		return lease, err
	}
	if j.Waiting != nil {
		j.Waiting()
	}
	options := j.Options
	if j.Wait != Forever {
		options = append([]holdfast.Option{holdfast.Wait(max(j.Wait-time.Since(started), 0))}, options...)
	}
	return locks.Lock(ctx, j.Name, options...)
}

// firstAnswer tries until the store says yes or no. An address where nothing
// listens is likely a mistake in the URL, and fails at once. A store that is
// slow, full or electing a leader is waited for.
func (j Job) firstAnswer(ctx context.Context, locks *holdfast.Client) (*holdfast.Lease, error) {
	started := time.Now()
	for pause := firstPause; ; pause = min(2*pause, longestPause) {
		asked, failed := time.Now(), pause > firstPause
		lease, err := locks.TryLock(ctx, j.Name, j.Options...)
		silent := time.Since(asked) >= slowTry
		switch {
		case failed && j.Wait == 0 && errors.Is(err, holdfast.ErrBusy) && j.heldByEarlierTry(ctx, locks):
		case !errors.Is(err, holdfast.ErrUnavailable), !silent && nobodyListens(err):
			return lease, err
		case !failed && !silent:
			j.Logger.Warn("the store cannot grant locks at the moment; trying again", "error", err)
		}
		if j.givesUp(time.Since(started), silent) {
			return nil, err
		}
		select {
		case <-time.After(pause/2 + rand.N(pause)):
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// givesUp reports whether to stop trying a store that has never said yes or no.
// Even a job that waits for ever does not wait for ever on an address that is silent.
func (j Job) givesUp(elapsed time.Duration, silent bool) bool {
	if j.Wait > 0 {
		return elapsed >= j.Wait
	}
	return (silent || j.Wait != Forever) && elapsed >= contactTimeout
}

// nobodyListens reads the message, because gRPC and some drivers keep only that of a failed dial.
func nobodyListens(err error) bool {
	return err != nil && slices.ContainsFunc([]string{"connection refused", "no such host", "no route to host", "network is unreachable", "no such file or directory"},
		func(cause string) bool { return strings.Contains(err.Error(), cause) })
}

// heldByEarlierTry reports whether the lock is busy with this process's own claim.
// A try that went unanswered may have been granted, and is released in the background.
func (j Job) heldByEarlierTry(ctx context.Context, locks *holdfast.Client) bool {
	holders, err := j.holders(ctx, locks)
	return err != nil || len(holders) == 0 || slices.ContainsFunc(holders, isThisProcess)
}

// release unlocks, and waits for a slow store for as long as the lease would have
// lasted. The client retries only while this process lives, and a lock that is
// left to expire stops every waiter for a whole TTL.
func (j Job) release(locks *holdfast.Client, lease *holdfast.Lease) error {
	ctx, cancel := context.WithTimeout(context.Background(), min(time.Until(lease.Until()), contactTimeout))
	defer cancel()
	err := lease.Unlock(ctx)
	for failure := err; errors.Is(err, holdfast.ErrUnavailable) && !nobodyListens(failure) && ctx.Err() == nil; time.Sleep(firstPause) {
		var holders []holdfast.Party
		if holders, failure = j.holders(ctx, locks); failure == nil && !slices.ContainsFunc(holders, isThisProcess) {
			return nil
		}
	}
	return err
}

func (j Job) holders(ctx context.Context, locks *holdfast.Client) ([]holdfast.Party, error) {
	ctx, cancel := context.WithTimeout(ctx, contactTimeout/3)
	defer cancel()
	entry, err := locks.Inspect(ctx, j.Name)
	return entry.Holders, err
}

// isThisProcess is false for a claim that is released, and kept only for its AtLeast time.
func isThisProcess(holder holdfast.Party) bool {
	host, _ := os.Hostname() // the client does without it too
	return holder.Host == host && holder.PID == os.Getpid() && !holder.Ending
}
