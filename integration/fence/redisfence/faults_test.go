package redisfence_test

import (
	"context"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-lock/holdfast"
	"github.com/holdfast-lock/holdfast/fence/redisfence"
	"github.com/holdfast-lock/holdfast/integration/faultproxy"
	"github.com/holdfast-lock/holdfast/integration/testserver"
	"github.com/holdfast-lock/holdfast/redisstore"
)

func TestAWriteThatArrivesAfterItsCallerLeftChangesNothing(t *testing.T) {
	t.Parallel()
	server := testserver.Redis(t)
	proxy := faultproxy.Start(t, server.Addr)
	p, direct := colocated(t, testserver.RedisClient(t, &redis.Options{Addr: proxy.Addr})), colocated(t, server.Client())
	require.NoError(t, p.update("k", increment))
	trap := proxy.StrandRequest("stranded")
	require.ErrorIs(t, p.update("k", becomes("stranded")), redisfence.ErrUnknown)
	require.NoError(t, direct.update("k", increment))
	trap.Release()
	<-trap.Done()
	require.Equal(t, "2", direct.get("k"))
}

// The late copy grants the same claim again, after another holder has written.
func TestALateCopyOfTheAcquireDoesNotReviveAStaleRead(t *testing.T) {
	t.Parallel()
	server := testserver.Redis(t)
	proxy := faultproxy.Start(t, server.Addr)
	p, direct := colocated(t, testserver.RedisClient(t, &redis.Options{Addr: proxy.Addr})), colocated(t, server.Client())
	require.NoError(t, p.update("warm", increment))
	trap := proxy.StrandRequest("counter")
	require.ErrorIs(t, p.update("counter", func(context.Context, []byte) ([]byte, error) {
		direct.breakLock("counter")
		require.NoError(t, direct.update("counter", increment))
		trap.Release()
		<-trap.Done()
		return []byte("stale"), nil
	}), holdfast.ErrLost)
	require.Equal(t, "1", direct.get("counter"))
}

func TestARestartBetweenTheReadAndTheWrite(t *testing.T) {
	t.Parallel()
	const grace = time.Second
	server := testserver.Redis(t)
	p := colocated(t, server.Client())
	p.locks = newLocks(t, p.rdb, redisstore.Grace(grace))
	require.NoError(t, p.update("k", becomes("1")))
	server.Snapshot()
	require.NoError(t, p.update("k", becomes("2")))
	var restarting time.Time
	require.Error(t, p.update("k", func(ctx context.Context, old []byte) ([]byte, error) {
		restarting = time.Now()
		server.Restart()
		return increment(ctx, old)
	}))
	require.Equal(t, "1", p.get("k"), "a value that rests on lost data is not written")
	require.NoError(t, p.update("k", func(ctx context.Context, old []byte) ([]byte, error) {
		require.GreaterOrEqual(t, time.Since(restarting), grace)
		return increment(ctx, old)
	}))
	require.Equal(t, "2", p.get("k"))
}

func TestAnEvictedLockStillWrites(t *testing.T) {
	t.Parallel()
	p := colocated(t, testserver.Redis(t, testserver.Cache("volatile-lru")...).Client())
	require.NoError(t, p.do("warm", nil))
	for name, way := range ways {
		require.NoError(t, way(p, name, func() { require.EqualValues(t, 1, p.rdb.Del(t.Context(), "lock:"+name).Val()) }), name)
		require.NoError(t, p.update(name, increment, holdfast.Wait(0)), name)
		require.Equal(t, "2", p.get(name))
	}
}

func TestAWriteWaitsForTheReplicas(t *testing.T) {
	t.Parallel()
	group := testserver.Replicated(t, 1)
	rdb, replica := group.Primary.Client(), group.Replicas[0]
	p := process{T: t, rdb: rdb, locks: newLocks(t, rdb, redisstore.Replicas(1)), guard: newGuard(t, rdb, redisfence.Replicas(1))}
	for _, name := range []string{"Update", "Do"} {
		require.NoError(t, ways[name](p, name, nil))
		require.Equal(t, "1", replica.Admin.Get(t.Context(), name).Val())
		require.ErrorIs(t, ways[name](p, name, replica.Freeze), redisfence.ErrUnknown, name)
		replica.Thaw()
	}
}

func TestWritesGoOnWhileAReplicaIsGone(t *testing.T) {
	t.Parallel()
	group := testserver.Replicated(t, 2)
	rdb := group.Primary.Client()
	p := process{T: t, rdb: rdb, locks: newClient(t, redisstore.New(rdb)), guard: newGuard(t, rdb)}
	for _, gone := range group.Replicas {
		require.NoError(t, p.do("warm", nil))
		gone.Kill()
		for name, way := range ways {
			testserver.Await(t, name, func() error { return way(p, name, nil) })
		}
	}
}
