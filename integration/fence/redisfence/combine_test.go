package redisfence_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/holdfast-lock/holdfast"
	"github.com/holdfast-lock/holdfast/fence"
	"github.com/holdfast-lock/holdfast/fence/redisfence"
	"github.com/holdfast-lock/holdfast/integration/faultproxy"
	"github.com/holdfast-lock/holdfast/integration/testserver"
)

// whenCombined repeats scenario, on a new key, until it reports that its calls shared
// a write. A turn is a few milliseconds, which a busy machine can use up.
func whenCombined(p process, scenario func(key string) (combined bool)) {
	for i := range 200 {
		if scenario(fmt.Sprint("key", i)) {
			return
		}
	}
	p.Fatal("the calls were never combined")
}

func TestWaitersShareOneWriteAndAFailureLeaksNothing(t *testing.T) {
	onEachPlacement(t, func(p process) {
		whenCombined(p, func(key string) (combined bool) {
			require.NoError(p, p.update(key, becomes("0")))
			spoil := func(ctx context.Context, old []byte) {
				old[0] = 'x'
				_ = redisfence.Expire(ctx, key, time.Hour)
			}
			errs := p.queueUp(key,
				func() error { return p.update(key, increment) },
				func() error {
					return p.update(key, func(ctx context.Context, old []byte) ([]byte, error) {
						spoil(ctx, old)
						return old, errRefused
					})
				},
				func() (err error) {
					defer func() { err, _ = recover().(error) }()
					return p.update(key, func(ctx context.Context, old []byte) ([]byte, error) {
						spoil(ctx, old)
						panic(errRefused)
					})
				},
				func() error {
					return p.update(key, func(ctx context.Context, old []byte) ([]byte, error) {
						combined = p.get(key) == "0"
						return increment(ctx, old)
					})
				})()
			require.Equal(p, []error{nil, errRefused, errRefused, nil}, errs)
			require.Equal(p, "2", p.get(key))
			require.Negative(p, p.rdb.TTL(p.Context(), key).Val())
			return combined
		})
	})
}

func TestNoCallerHearsOfAValueThatIsNeverWritten(t *testing.T) {
	onEachPlacement(t, func(p process) {
		whenCombined(p, func(key string) (combined bool) {
			errs := p.queueUp(key,
				func() error { return p.update(key, increment) },
				func() error {
					return p.update(key, func(context.Context, []byte) ([]byte, error) { return nil, errRefused })
				},
				func() error {
					return p.update(key, func(ctx context.Context, old []byte) ([]byte, error) {
						if combined = p.get(key) == ""; combined {
							p.breakLock(key)
							require.NoError(p, p.another().update(key, becomes("other")))
						}
						return increment(ctx, old)
					})
				})()
			for _, err := range errs {
				if combined {
					require.ErrorIs(p, err, holdfast.ErrLost)
					require.NotErrorIs(p, err, errRefused)
					require.Equal(p, "other", p.get(key))
				}
			}
			return combined
		})
	})
}

func TestAfterALostReplyEveryCallerHearsUnknown(t *testing.T) {
	t.Parallel()
	server := testserver.Redis(t)
	proxy := faultproxy.Start(t, server.Addr)
	p, direct := colocated(t, testserver.RedisClient(t, &redis.Options{Addr: proxy.Addr})), colocated(t, server.Client())
	whenCombined(p, func(key string) bool {
		runs, combined := 0, false
		errs := p.queueUp(key, slices.Repeat([]func() error{func() error {
			return p.update(key, func(_ context.Context, old []byte) ([]byte, error) {
				if runs++; runs == 3 {
					if combined = direct.get(key) == ""; combined {
						proxy.DropReply("<><><>")
					}
				}
				return append(old, "<>"...), nil
			})
		}}, 3)...)()
		for _, err := range errs {
			if combined {
				require.ErrorIs(t, err, redisfence.ErrUnknown)
				require.ErrorIs(t, err, holdfast.ErrUnavailable)
			}
		}
		require.Equal(t, 3, runs)
		require.Equal(t, "<><><>", direct.get(key))
		require.NoError(t, direct.update(key, increment, holdfast.Wait(0)))
		return combined
	})
}

func TestOnlyEqualOptionsAreCombined(t *testing.T) {
	t.Parallel()
	p := colocated(t, testserver.Redis(t).Client())
	seesStored := func(options ...holdfast.Option) func() error {
		return func() error {
			return p.update("k", func(ctx context.Context, old []byte) ([]byte, error) {
				if stored := p.get("k"); stored != string(old) {
					return nil, fmt.Errorf("got %q while %q is stored", old, stored)
				}
				return increment(ctx, old)
			}, options...)
		}
	}
	calls := []func() error{
		seesStored(), seesStored(holdfast.TTL(time.Minute)), seesStored(holdfast.StrictOrder()), seesStored(holdfast.StrictOrder()),
		func() error { return p.do("k", nil) },
	}
	require.Equal(t, make([]error, len(calls)), p.queueUp("k", calls...)())
	require.Equal(t, "5", p.get("k"))
}

func TestACallerCanLeaveWhileALaterFunctionRuns(t *testing.T) {
	t.Parallel()
	p := colocated(t, testserver.Redis(t).Client())
	whenCombined(p, func(key string) (combined bool) {
		ctx, cancel := context.WithCancel(t.Context())
		left := make(chan struct{})
		errs := p.queueUp(key,
			func() error {
				defer close(left)
				return p.guard.Update(ctx, p.locks, key, increment)
			},
			func() error {
				return p.update(key, func(ctx context.Context, old []byte) ([]byte, error) {
					combined = p.get(key) == ""
					cancel()
					<-left
					return increment(ctx, old)
				})
			})()
		if combined {
			require.ErrorIs(t, errs[0], redisfence.ErrUnknown)
			require.ErrorIs(t, errs[0], context.Canceled)
		}
		require.NoError(t, errs[1])
		require.Equal(t, "2", p.get(key))
		return combined
	})
}

// Goroutines that come straight back find the lock kept for them, and its value too.
// That value must not outlast a write that failed.
func TestReturningCallersGoOnFromTheirWriteOnlyIfItSucceeded(t *testing.T) {
	onEachPlacement(t, func(p process) {
		const callers, calls = 8, 100
		other := p.another()
		var runs, made atomic.Int64
		var group errgroup.Group
		for range callers {
			group.Go(func() error {
				for range calls {
					err := p.update("k", func(ctx context.Context, old []byte) ([]byte, error) {
						if runs.Add(1)%50 == 0 {
							// A stamp that refuses this write and no later one.
							later := fence.Token{Name: "k", Fence: holdfast.LeaseFrom(ctx).Fence() + callers}
							_ = other.guard.Stamp(fence.With(ctx, later), "k") // an earlier one may still stand
						}
						return increment(ctx, old)
					})
					if err == nil {
						made.Add(1)
					} else if !errors.Is(err, fence.ErrStale) {
						return err
					}
				}
				return nil
			})
		}
		require.NoError(p, group.Wait())
		require.Less(p, made.Load(), int64(callers*calls))
		require.Equal(p, fmt.Sprint(made.Load()), p.get("k"))
	})
}
