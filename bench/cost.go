package main

import (
	"context"
	"fmt"
	"net"
	"runtime"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/dustin/go-humanize/english"
	"github.com/redis/go-redis/v9"

	"github.com/holdfast-lock/holdfast"
	"github.com/holdfast-lock/holdfast/integration/testserver"
	"github.com/holdfast-lock/holdfast/redisstore"
)

func (s *session) redisCost() {
	s.manyHeld(testserver.Redis(s))
	for _, names := range []int{1, 200} {
		s.idleWaiters(testserver.Redis(s), names)
	}
}

// manyHeld keeps locks past their TTL, and lists them.
func (s *session) manyHeld(server *testserver.RedisServer) {
	const locks, ttl = 100_000, 6 * time.Second
	client, names := s.redisClient(server, holdfast.TTL(ttl)), numbered("held-", locks)
	contexts := make(chan context.Context, locks)
	// A lease that nothing refers to is logged as a leak, so these are kept until Close.
	leases := make(chan *holdfast.Lease, locks)
	memory, goroutines := memoryInUse(), runtime.NumGoroutine()
	s.inParallel(names, func(name string) error {
		lease, err := client.Lock(s.ctx, name)
		if err == nil {
			contexts <- lease.Context()
			leases <- lease
		}
		return err
	})
	close(contexts)
	most := 0
	for end := time.Now().Add(3 * ttl / 2); time.Now().Before(end); time.Sleep(10 * time.Millisecond) {
		most = max(most, runtime.NumGoroutine()-goroutines)
	}
	each, live := (memoryInUse()-memory)/locks, 0
	for ctx := range contexts {
		if ctx.Err() == nil {
			live++
		}
	}
	s.printFigure("100,000 locks held for 1.5 TTLs", fmt.Sprintf(
		"%d still held; %d bytes of client memory each, context included; at most %d goroutines, while renewing", live, each, most))

	const slow = 500 * time.Microsecond
	admin := server.Client()
	s.check(admin.ConfigSet(s.ctx, "slowlog-log-slower-than", strconv.FormatInt(slow.Microseconds(), 10)).Err())
	s.check(admin.ConfigSet(s.ctx, "slowlog-max-len", "10000").Err())
	s.check(admin.Do(s.ctx, "slowlog", "reset").Err())
	listed, started := 0, time.Now()
	for _, err := range client.List(s.ctx, "") {
		s.check(err)
		listed++
	}
	took, longest := time.Since(started), slow
	for _, logged := range admin.SlowLogGet(s.ctx, 10000).Val() {
		longest = max(longest, logged.Duration)
	}
	s.printFigure("List of those", fmt.Sprintf("%d in %s; no command held the server for over %s", listed, short(took), short(longest)))
	s.check(client.Close())
	runtime.KeepAlive(leases)
}

func (s *session) idleWaiters(server *testserver.RedisServer, distinct int) {
	const waiters, watch = 200, 5 * time.Second
	holder, names := s.redisClient(server), numbered("idle-", distinct)
	lease, err := holder.LockAll(s.ctx, names)
	s.check(err)
	defer func() { s.check(lease.Unlock(s.ctx)) }()
	var requests atomic.Int64
	rdb := testserver.RedisClient(s, &redis.Options{Addr: server.Addr, Dialer: func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, addr)
		return countingConn{conn, &requests}, err
	}})
	client := holdfast.New(redisstore.New(rdb))
	var waiting sync.WaitGroup
	for i := range waiters {
		waiting.Go(func() { _, _ = client.Lock(s.ctx, names[i%distinct]) }) // ends at Close
	}
	time.Sleep(1500 * time.Millisecond)
	requests.Store(0)
	time.Sleep(watch)
	s.printFigure(fmt.Sprintf("%d idle waiters on %s", waiters, english.Plural(distinct, "name", "")),
		fmt.Sprintf("%.1f requests a second", float64(requests.Load())/watch.Seconds()))
	s.check(client.Close())
	waiting.Wait()
}

// countingConn counts its writes, each of which begins a round trip.
type countingConn struct {
	net.Conn
	writes *atomic.Int64
}

func (c countingConn) Write(data []byte) (int, error) {
	c.writes.Add(1)
	return c.Conn.Write(data)
}
