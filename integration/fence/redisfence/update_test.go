package redisfence_test

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/holdfast-lock/holdfast"
	"github.com/holdfast-lock/holdfast/fence/redisfence"
	"github.com/holdfast-lock/holdfast/integration/redisproxy"
	"github.com/holdfast-lock/holdfast/integration/testserver"
	"github.com/holdfast-lock/holdfast/redisstore"
)

func TestUpdateCreatesChangesAndDeletes(t *testing.T) { onEachPlacement(t, createChangeDelete) }

func TestUpdateOnMiniredis(t *testing.T) {
	t.Parallel()
	rdb := testserver.RedisClient(t, &redis.Options{Addr: miniredis.RunT(t).Addr()})
	p := process{T: t, rdb: rdb, locks: newClient(t, redisstore.New(rdb)), guard: newGuard(t, rdb)}
	createChangeDelete(p)
	for range 2 {
		require.NoError(t, p.do("n", nil))
		require.NoError(t, p.update("n", increment))
	}
	require.Equal(t, "4", p.get("n"))
}

func createChangeDelete(p process) {
	var last []byte
	for _, value := range [][]byte{[]byte("a\x00\xff"), {}, nil, []byte("release"), nil} {
		require.NoError(p, p.update("k", func(_ context.Context, old []byte) ([]byte, error) {
			require.Equal(p, last, old)
			return value, nil
		}))
		last = value
	}
	require.Zero(p, p.rdb.Exists(p.Context(), "k").Val())

	require.NoError(p, p.rdb.HSet(p.Context(), "hash", "field", 1).Err())
	require.ErrorContains(p, p.update("hash", increment), `read "hash"`)
	require.Equal(p, "hash", p.rdb.Type(p.Context(), "hash").Val())
}

func TestAFunctionThatFailsWritesNothing(t *testing.T) {
	onEachPlacement(t, func(p process) {
		require.NoError(p, p.update("k", becomes("1")))
		require.Equal(p, errRefused, p.update("k", func(context.Context, []byte) ([]byte, error) { return []byte("2"), errRefused }))
		require.Panics(p, func() { _ = p.update("k", func(context.Context, []byte) ([]byte, error) { panic(errRefused) }) })
		ctx, cancel := context.WithCancel(p.Context())
		err := p.guard.Update(ctx, p.locks, "k", func(context.Context, []byte) ([]byte, error) {
			cancel()
			return []byte("3"), nil
		})
		require.ErrorIs(p, err, context.Canceled)
		require.NotErrorIs(p, err, redisfence.ErrUnknown)
		require.NoError(p, p.update("k", increment, holdfast.Wait(0)), "the lock is free")
		require.Equal(p, "2", p.get("k"))
	})
}

func TestUpdateKeepsOrSetsTheExpiry(t *testing.T) {
	onEachPlacement(t, func(p process) {
		ttlAfter := func(during func(context.Context) error) time.Duration {
			require.NoError(p, p.update("k", func(ctx context.Context, _ []byte) ([]byte, error) { return []byte("v"), during(ctx) }))
			return p.rdb.TTL(p.Context(), "k").Val()
		}
		const missing, none = -2, -1
		require.Greater(p, ttlAfter(func(ctx context.Context) error { return redisfence.Expire(ctx, "k", time.Hour) }), 59*time.Minute)
		require.Greater(p, ttlAfter(func(context.Context) error { return nil }), 59*time.Minute)
		require.EqualValues(p, none, ttlAfter(func(ctx context.Context) error { return redisfence.Persist(ctx, "k") }))
		require.EqualValues(p, missing, ttlAfter(func(ctx context.Context) error { return p.rdb.PExpireAt(ctx, "k", time.Unix(1, 0)).Err() }),
			"a key that expires under the function must not come back without a TTL")
		require.ErrorIs(p, redisfence.Expire(p.Context(), "k", time.Hour), holdfast.ErrInvalid)
	})
}

func TestUpdateTakesTheLockOptions(t *testing.T) {
	onEachPlacement(t, func(p process) {
		require.NoError(p, p.update("click", increment, holdfast.AtLeast(time.Hour)))
		require.ErrorIs(p, p.update("click", increment, holdfast.Wait(0)), holdfast.ErrBusy)
		require.Equal(p, "1", p.get("click"))

		require.ErrorIs(p, p.update("slow", func(ctx context.Context, _ []byte) ([]byte, error) {
			<-ctx.Done()
			return []byte("late"), nil
		}, holdfast.AtMost(300*time.Millisecond)), holdfast.ErrLost)
		require.Empty(p, p.get("slow"))

		var callers errgroup.Group
		for _, option := range []holdfast.Option{holdfast.Shared(), holdfast.Limit(3), holdfast.StrictOrder(), holdfast.Label("x"), holdfast.TTL(time.Minute)} {
			for range 10 {
				callers.Go(func() error { return p.update("n", increment, option) })
			}
		}
		require.NoError(p, callers.Wait())
		require.Equal(p, "50", p.get("n"))
		require.ErrorIs(p, p.update("n", increment, nil), holdfast.ErrInvalid)
	})
}

func TestUpdateInsideALock(t *testing.T) {
	onEachPlacement(t, func(p process) {
		require.NoError(p, p.locks.Do(p.Context(), "k", func(ctx context.Context) error {
			require.ErrorIs(p, p.guard.Update(ctx, p.locks, "k", increment), holdfast.ErrHeld)
			require.NoError(p, p.guard.Update(ctx, p.locks, "k", increment, holdfast.Reenter()))
			require.Equal(p, "1", p.get("k"))
			return nil
		}))
		require.NoError(p, p.update("k", func(ctx context.Context, old []byte) ([]byte, error) {
			require.ErrorIs(p, p.guard.Update(ctx, p.locks, "k", increment, holdfast.Reenter()), holdfast.ErrUnsupported)
			require.NoError(p, p.guard.Do(ctx, "log", func(tx redis.Cmdable) error { return tx.Set(ctx, "log", old, 0).Err() }))
			return increment(ctx, old)
		}))
		require.Equal(p, "2", p.get("k"))
		require.Equal(p, "1", p.get("log"))
	})
}

func TestUpdateJSON(t *testing.T) {
	t.Parallel()
	p := colocated(t, testserver.Redis(t).Client())
	add := func(key string) error {
		return redisfence.UpdateJSON(t.Context(), p.guard, p.locks, key, func(_ context.Context, items *[]string) error {
			*items = append(*items, "phone")
			return nil
		})
	}
	require.NoError(t, add("cart"))
	require.NoError(t, add("cart"))
	require.Equal(t, `["phone","phone"]`, p.get("cart"))
	require.NoError(t, p.update("text", becomes("no JSON")))
	require.ErrorContains(t, add("text"), `"text"`)
	require.Equal(t, "no JSON", p.get("text"))
}

// transfer moves one from the first value to the second.
func transfer(_ context.Context, old [][]byte) ([][]byte, error) {
	from, _ := strconv.Atoi(string(old[0]))
	to, _ := strconv.Atoi(string(old[1]))
	return [][]byte{[]byte(strconv.Itoa(from - 1)), []byte(strconv.Itoa(to + 1))}, nil
}

func TestUpdateAllWritesAllOrNone(t *testing.T) {
	onEachPlacement(t, func(p process) {
		var callers errgroup.Group
		for _, caller := range []process{p, p.another()} {
			for range 10 {
				for _, keys := range [][]string{{"b", "a"}, {"a", "c"}, {"c", "b"}, {"c", "b"}} {
					callers.Go(func() error { return caller.guard.UpdateAll(p.Context(), caller.locks, keys, transfer) })
				}
				callers.Go(func() error { return caller.update("a", increment) })
			}
		}
		require.NoError(p, callers.Wait())
		require.Equal(p, []string{"20", "20", "-20"}, []string{p.get("a"), p.get("b"), p.get("c")})

		require.ErrorIs(p, p.guard.UpdateAll(p.Context(), p.locks, []string{"a", "b"}, func(ctx context.Context, old [][]byte) ([][]byte, error) {
			p.breakLock("b")
			require.NoError(p, p.another().update("b", increment))
			return transfer(ctx, old)
		}), holdfast.ErrLost)
		require.Equal(p, []string{"20", "21"}, []string{p.get("a"), p.get("b")})

		many := make([]string, 1000)
		for i := range many {
			many[i] = fmt.Sprint("many", i)
		}
		fill := func(context.Context, [][]byte) ([][]byte, error) {
			return slices.Repeat([][]byte{{'x'}}, len(many)), nil
		}
		require.NoError(p, p.guard.UpdateAll(p.Context(), p.locks, many, fill))
		require.EqualValues(p, len(many), p.rdb.Exists(p.Context(), many...).Val())
		for _, keys := range [][]string{nil, {"a", "a"}, {"a", "b"}, append(many, "a")} {
			require.ErrorIs(p, p.guard.UpdateAll(p.Context(), p.locks, keys, fill), holdfast.ErrInvalid)
		}
	})
}

func TestAPrefixThatWouldCollideIsRefused(t *testing.T) {
	t.Parallel()
	ctx, rdb := t.Context(), testserver.Redis(t).Client()
	require.ErrorIs(t, newGuard(t, rdb, redisfence.Prefix("")).Update(ctx, newLocks(t, rdb), "k", increment), holdfast.ErrInvalid)
	for _, prefix := range []string{"", "fence:"} {
		require.ErrorIs(t, newGuard(t, rdb).Update(ctx, newLocks(t, rdb, redisstore.Prefix(prefix)), "k", increment), holdfast.ErrInvalid)
	}
	require.Zero(t, rdb.Exists(ctx, "k").Val())
}

func TestRoundTripsAndLeftovers(t *testing.T) {
	t.Parallel()
	server := testserver.Redis(t)
	proxy := redisproxy.Start(t, redisproxy.Dragonfly, server)
	p := colocated(t, proxy.Client())
	scripts := func(call func() error) int {
		require.NoError(t, call(), "to load the scripts")
		proxy.TakeRequests()
		require.NoError(t, call())
		return proxy.TakeRequests()["evalsha"]
	}
	require.Equal(t, 2, scripts(func() error { return p.update("name", increment) }))
	require.NoError(t, p.guard.UpdateAll(t.Context(), p.locks, []string{"name", "name 2"}, transfer))
	keys := slices.DeleteFunc(server.Client().Keys(t.Context(), "*").Val(), func(key string) bool { return strings.HasPrefix(key, "lock:\xff") })
	require.ElementsMatch(t, []string{"name", "name 2"}, keys)

	require.NoError(t, p.do("other", nil))
	require.Equal(t, 3, scripts(func() error { return p.do("other", nil) }), "lock, write and unlock")
	fresh := 0
	require.Equal(t, 3, scripts(func() error {
		fresh++
		return p.do(fmt.Sprint("fresh", fresh), nil)
	}))
}

func TestUpdateOnACluster(t *testing.T) {
	t.Parallel()
	p := colocated(t, testserver.Cluster(t, 3, 0).Client())
	var callers errgroup.Group
	for _, caller := range []process{p, p.another()} {
		for _, key := range []string{"scattered", "{tag}a", "{other}b"} {
			for range 5 {
				callers.Go(func() error { return caller.update(key, increment) })
				callers.Go(func() error { return caller.do(key, nil) })
			}
		}
	}
	require.NoError(t, callers.Wait())
	require.Equal(t, []string{"20", "20", "20"}, []string{p.get("scattered"), p.get("{tag}a"), p.get("{other}b")})
	require.NoError(t, p.guard.UpdateAll(t.Context(), p.locks, []string{"{tag}a", "{tag}b"}, transfer))
	require.ErrorContains(t, p.guard.UpdateAll(t.Context(), p.locks, []string{"{tag}a", "{other}b"}, transfer), "hash tag")
	require.Equal(t, "19", p.get("{tag}a"))
}
