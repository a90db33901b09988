package main

import (
	"context"

	"github.com/redis/go-redis/v9"

	"github.com/holdfast-lock/holdfast"
	"github.com/holdfast-lock/holdfast/fence/redisfence"
	"github.com/holdfast-lock/holdfast/integration/testserver"
	"github.com/holdfast-lock/holdfast/redisstore"
)

// These suites time the whole job: lock a key, read it, write it, and unlock.

const smallValue, largeValue = 16, 10_000

func (s *session) nearUpdates() {
	s.updates("On loopback", testserver.Redis(s).Addr, func(load redisLoad) float64 { return load.updateGoal })
}

func (s *session) distantUpdates() {
	s.updates("With 1 ms of round trip", s.distantServer(), func(load redisLoad) float64 { return load.distantUpdateGoal })
}

func (s *session) updates(title, addr string, goalOf func(redisLoad) float64) {
	dial := dialServer(addr)
	libraries := append([]library{guardUpdate(dial), guardDo(dial), guardDoPipelined(dial)}, s.redisPeers(addr, dial)...)
	for _, load := range redisLoads {
		if load.goal, load.valueSize = goalOf(load), smallValue; load.goal == 0 {
			continue
		}
		results := s.compareLocks(load.lockLoad, libraries...)
		if peer := fastestPeer(results); peer.rate > 0 {
			s.chart.add(title, load.name, results[0], peer)
		}
	}
}

func (s *session) moreUpdates() {
	compare := func(name, addr string, dial dialer, load lockLoad) {
		libraries := append([]library{guardUpdate(dial)}, s.redisPeers(addr, dial)...)
		load.name, load.clients, load.goroutines = name+", 1 goroutine", 1, 1
		s.compareLocks(load, libraries...)
		load.name, load.goroutines = name+", 80 goroutines", 80
		s.compareLocks(load, libraries...)
	}
	onServer := func(name, addr string, valueSize int) {
		compare(name, addr, dialServer(addr), lockLoad{valueSize: valueSize})
	}
	onServer("10 KB values", testserver.Redis(s).Addr, largeValue)
	onServer("volatile-lru", testserver.Redis(s, "--maxmemory", "1gb", "--maxmemory-policy", "volatile-lru").Addr, smallValue)
	onServer("one replica", testserver.Replicated(s, 1).Primary.Addr, smallValue)
	addrs := testserver.Cluster(s, 3, 0).Addrs()
	compare("Cluster, one hash tag", addrs[0], dialCluster(addrs), lockLoad{valueSize: smallValue, prefix: "{tag}"})
	compare("Cluster, no hash tags", addrs[0], dialCluster(addrs), lockLoad{valueSize: smallValue})
}

// guarded is holdfast and its guard on their defaults.
type guarded struct {
	rdb   redis.UniversalClient
	locks *holdfast.Client
	guard *redisfence.Guard
}

func guardedLibrary(name string, dial dialer, update func(g guarded, ctx context.Context, key string, change func([]byte) []byte) error) library {
	return library{name: name, connect: func(goroutines int) locker {
		rdb := dial(goroutines) // only the reads of Guard.Do use its connections
		g := guarded{rdb, holdfast.New(redisstore.New(rdb)), redisfence.New(rdb)}
		l := holdfastLocker(g.locks, func() { _, _ = g.guard.Close(), rdb.Close() })
		l.update = func(ctx context.Context, key string, change func([]byte) []byte) error {
			return update(g, ctx, key, change)
		}
		return l
	}}
}

func guardUpdate(dial dialer) library {
	return guardedLibrary("holdfast, Update", dial, guarded.update)
}

func guardDo(dial dialer) library {
	lib := guardedLibrary("holdfast, Guard.Do", dial, guarded.do)
	lib.goal = 1
	return lib
}

// guardDoPipelined reads through go-redis's automatic pipelining, as rueidis does by default.
func guardDoPipelined(dial dialer) library {
	return guardedLibrary("holdfast, Guard.Do, pipelined reads", dial, func(g guarded, ctx context.Context, key string, change func([]byte) []byte) error {
		reader, err := g.rdb.AutoPipeline()
		if err != nil {
			return err
		}
		return g.doWith(ctx, reader, key, change)
	})
}

func (g guarded) update(ctx context.Context, key string, change func([]byte) []byte) error {
	return g.guard.Update(ctx, g.locks, key, func(_ context.Context, old []byte) ([]byte, error) { return change(old), nil })
}

func (g guarded) do(ctx context.Context, key string, change func([]byte) []byte) error {
	return g.doWith(ctx, g.rdb, key, change)
}

func (g guarded) doWith(ctx context.Context, reader redis.Cmdable, key string, change func([]byte) []byte) error {
	return g.locks.Do(ctx, key, func(ctx context.Context) error {
		return g.guard.Do(ctx, key, func(tx redis.Cmdable) error { return getAndSet(ctx, reader, tx, key, change) })
	})
}
