package sale

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/holdfast-lock/holdfast/store"
)

// errAgain asks [Shop.retry] for another attempt, because work was done that the
// answer depends on. It is no sign of an outage.
var errAgain = errors.New("sale: try again")

// longestWait is how long one attempt waits for a commit or a recovery, which go on
// without it. The next attempt finds out how they ended.
const longestWait = 2 * time.Second

// retry repeats attempt until it has an answer, or an outage outlasts the
// shop's patience, or ctx ends.
func (s *Shop) retry(ctx context.Context, attempt func() error) error {
	var outage error
	var giveUp time.Time
	// An attempt that failed in an outage may have taken effect.
	cutShort := func(cause error) error {
		if outage != nil {
			return fmt.Errorf("%w: %w", cause, outage)
		}
		return cause
	}
	for round := 0; ; round++ {
		if s.life.Err() != nil {
			return cutShort(context.Cause(s.life))
		}
		err := attempt()
		longest := time.Duration(min(round, 50)) * 100 * time.Microsecond
		switch {
		case err == nil || isRefusal(err):
			return err
		case errors.Is(err, errAgain):
		case errors.Is(err, ErrUnavailable):
			if outage == nil {
				giveUp = time.Now().Add(s.patience)
			}
			if outage = err; !time.Now().Before(giveUp) {
				return err
			}
			longest = 2 * time.Millisecond << min(round, 7)
		case ctx.Err() == nil || !isContextError(err):
			return err
		}
		// The jitter keeps segments from taking the last units from each other for ever.
		if err := sleep(ctx, rand.N(longest+1)); err != nil {
			return cutShort(err)
		}
	}
}

// share runs task once for all who ask with the same key at the same time. It runs on
// the shop's context, so that no one caller can cut it short. A caller who has waited
// for longestWait gets ErrRecovering.
func (s *Shop) share(ctx context.Context, key string, task func(context.Context) error) error {
	select {
	case result := <-s.start(key, task):
		if isContextError(result.Err) {
			return store.Unavailable(result.Err) // not the caller's context
		}
		return result.Err
	case <-time.After(longestWait):
		return ErrRecovering
	case <-ctx.Done():
		return store.Unavailable(ctx.Err()) // the task goes on, so this is no refusal
	}
}

// start is share without the wait.
func (s *Shop) start(key string, task func(context.Context) error) <-chan singleflight.Result {
	return s.shared.DoChan(key, func() (any, error) {
		if !s.startTask() {
			return nil, ErrClosed
		}
		defer s.tasks.Done()
		return nil, task(s.life)
	})
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err()
}

func isContextError(err error) bool {
	return errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded)
}

// each calls f for all items at once, and returns the first error in their order.
func each[T any](items []T, f func(int, T) error) error {
	return cmp.Or(eachOf(items, len(items), f)...)
}

// eachOf calls f for all items, at most that many at once, and returns their errors.
func eachOf[T any](items []T, most int, f func(int, T) error) []error {
	if len(items) == 1 {
		return []error{f(0, items[0])}
	}
	failures := make([]error, len(items))
	var calls sync.WaitGroup
	for first := range min(most, len(items)) {
		calls.Go(func() {
			for i := first; i < len(items); i += most {
				failures[i] = f(i, items[i])
			}
		})
	}
	calls.Wait()
	return failures
}
