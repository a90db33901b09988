package redisfence_test

import (
	"context"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-lock/holdfast"
	"github.com/holdfast-lock/holdfast/fence"
	"github.com/holdfast-lock/holdfast/integration/testserver"
)

// ways increment a counter, and call between after the read.
var ways = map[string]func(p process, key string, between func()) error{
	"Do": process.do,
	"Update": func(p process, key string, between func()) error {
		return p.update(key, func(ctx context.Context, old []byte) ([]byte, error) {
			if between != nil {
				between()
			}
			return increment(ctx, old)
		})
	},
	// A service that is told its fence knows nothing of the lock.
	"Token": func(p process, key string, between func()) error {
		return p.locks.Do(p.Context(), key, func(ctx context.Context) error {
			ctx = fence.With(p.Context(), fence.Token{Name: key, Fence: holdfast.LeaseFrom(ctx).Fence()})
			return p.guard.Do(ctx, key, func(tx redis.Cmdable) error {
				n, _ := p.rdb.Get(ctx, key).Int()
				if between != nil {
					between()
				}
				return tx.Set(ctx, key, n+1, 0).Err()
			})
		})
	},
}

// Both read, and then both write, in either order. Whatever way each takes, and
// whether or not the name has a stamp, the stale one is refused.
func TestEveryWayRefusesTheStaleWriteOfEveryOther(t *testing.T) {
	onEachPlacement(t, func(p process) {
		q := p.another()
		for _, warm := range []process{p, q} {
			require.NoError(p, warm.do("warm", nil), "from here on, Do stamps with the acquire")
		}
		for staleName, stale := range ways {
			for nextName, next := range ways {
				for _, variant := range []string{"", " stamped", " stale first", " stamped stale first"} {
					key := staleName + " " + nextName + variant
					if variant == " stamped" || variant == " stamped stale first" {
						require.NoError(p, p.rdb.Set(p.Context(), "fence:"+key, 1, 0).Err())
					}
					hasRead, goOn, outcome := make(chan struct{}), make(chan struct{}), make(chan error, 1)
					go func() {
						outcome <- stale(p, key, func() {
							close(hasRead)
							<-goOn
						})
					}()
					<-hasRead
					p.breakLock(key)
					refused := func() {
						close(goOn)
						require.ErrorIs(p, <-outcome, holdfast.ErrLost, key)
					}
					if len(variant) > len(" stamped") {
						require.NoError(p, next(q, key, refused), key)
					} else {
						require.NoError(p, next(q, key, nil), key)
						refused()
					}
					require.Equal(p, "1", p.get(key), key)
				}
			}
		}
	})
}

// The holder has read where there was no stamp. Then an earlier one stamps and writes.
func TestAnEarlierHolderThatComesLateUndoesNothing(t *testing.T) {
	t.Parallel()
	p := colocated(t, testserver.Redis(t).Client())
	require.NoError(t, p.do("warm", nil))
	for _, name := range []string{"Do", "Update"} {
		late := fence.With(t.Context(), fence.Token{Name: name, Fence: 1})
		require.ErrorIs(t, ways[name](p, name, func() {
			require.NoError(t, p.guard.Do(late, name, func(tx redis.Cmdable) error { return tx.Set(late, name, "late", 0).Err() }))
		}), fence.ErrNotStamped)
		require.Equal(t, "late", p.get(name))
	}
}

func TestDoIsRefusedAfterAnUpdateThatLeftNoStamp(t *testing.T) {
	t.Parallel()
	p := colocated(t, testserver.Redis(t).Client())
	lease, err := p.locks.Lock(t.Context(), "k")
	require.NoError(t, err)
	require.NoError(t, lease.Unlock(t.Context()))
	require.NoError(t, p.update("k", increment))
	ctx := context.WithoutCancel(lease.Context())
	require.ErrorIs(t, p.guard.Do(ctx, "k", func(redis.Cmdable) error { return errRefused }), fence.ErrStale)
}

func TestUpdateRefusesAStampFromElsewhere(t *testing.T) {
	onEachPlacement(t, func(p process) {
		require.NoError(p, p.rdb.MSet(p.Context(), "fence:high", int64(1)<<62, "fence:text", "a").Err())
		never := func(context.Context, []byte) ([]byte, error) { return nil, errRefused }
		require.ErrorIs(p, p.update("high", never), fence.ErrStale)
		require.ErrorContains(p, p.update("text", never), "another Prefix")
		require.ErrorIs(p, p.update("k", func(ctx context.Context, _ []byte) ([]byte, error) {
			next := fence.With(ctx, fence.Token{Name: "k", Fence: holdfast.LeaseFrom(ctx).Fence() + 1})
			return []byte("stale"), p.guard.Stamp(next, "k")
		}), fence.ErrStale)
		require.Empty(p, p.get("k"))
	})
}
