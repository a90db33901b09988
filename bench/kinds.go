package main

import (
	"context"
	"fmt"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/holdfast-lock/holdfast"
	"github.com/holdfast-lock/holdfast/integration/testserver"
	"github.com/holdfast-lock/holdfast/redisstore"
)

func (s *session) redisKinds() {
	server := testserver.Redis(s)
	s.sharedBesideExclusive(dialServer(server.Addr))
	s.lockAllBesideLock(server)
	s.segments(server)
	s.crowdedName(server)
}

// redisClient returns a client that is closed with the suite.
func (s *session) redisClient(server *testserver.RedisServer, options ...holdfast.Option) *holdfast.Client {
	client := holdfast.New(redisstore.New(server.Client()), options...)
	s.Cleanup(func() { _ = client.Close() })
	return client
}

func (s *session) sharedBesideExclusive(dial dialer) {
	exclusive := holdfastOnRedis("exclusive", dial)
	exclusive.peer = true
	s.compareLocks(lockLoad{name: "80 goroutines, distinct names", clients: 1, goroutines: 80, goal: 0.5},
		holdfastOnRedis("Shared", dial, holdfast.Shared()), holdfastOnRedis("Limit(3)", dial, holdfast.Limit(3)), exclusive)
}

func (s *session) lockAllBesideLock(server *testserver.RedisServer) {
	client, names := s.redisClient(server), numbered("all-", 10)
	s.compare(row{name: "1 goroutine, free names", workers: 1, goal: 0.5, contenders: []contender{
		connected("LockAll of 10", false, func(ctx context.Context, _ int) error { return client.DoAll(ctx, names, nothing) }),
		connected("one lock", true, func(ctx context.Context, _ int) error { return client.Do(ctx, "one", nothing) }),
	}})
}

func (s *session) segments(server *testserver.RedisServer) {
	clients := []*holdfast.Client{s.redisClient(server), s.redisClient(server), s.redisClient(server), s.redisClient(server)}
	over := func(names []string) func(context.Context, int) error {
		return func(ctx context.Context, worker int) error {
			lease, err := clients[worker%len(clients)].LockAny(ctx, names)
			if err != nil {
				return err
			}
			time.Sleep(5 * time.Millisecond)
			return lease.Unlock(ctx)
		}
	}
	s.compare(row{name: "4 clients x 10 goroutines, 5 ms of work", workers: 40, goal: 9, contenders: []contender{
		connected("LockAny of 10 segments", false, over(numbered("segment-", 10))),
		connected("one lock", true, over([]string{"whole"})),
	}})
}

// crowdedName shows whether the cost of an operation grows with the crowd on its name.
func (s *session) crowdedName(server *testserver.RedisServer) {
	if !s.rows.MatchString("crowd") {
		return
	}
	client := s.redisClient(server)
	for _, crowd := range []int{10, 10_000} {
		name := "readers-" + strconv.Itoa(crowd)
		s.inParallel(numbered("", crowd), func(string) error {
			// A lease with AtMost needs no Unlock, so it is not logged as a leak.
			_, err := client.Lock(s.ctx, name, holdfast.Shared(), holdfast.TTL(time.Hour), holdfast.AtMost(time.Hour))
			return err
		})
		read := s.measure(func(ctx context.Context, _ int) (time.Duration, error) {
			return 0, client.Do(ctx, name, nothing, holdfast.Shared())
		}, 1, s.sample)
		s.printFigure(fmt.Sprintf("A read lock and unlock beside %d readers", crowd), short(read.p50))
	}
	for _, crowd := range []int{10, 10_000} {
		rounds := make([]time.Duration, max(1, 500/crowd))
		for i := range rounds {
			rounds[i] = s.drainLine(client, crowd)
		}
		each := median(rounds, func(d time.Duration) time.Duration { return d })
		s.printFigure(fmt.Sprintf("A hand-over in a StrictOrder line of %d", crowd), short(each))
	}
}

// drainLine returns the median time from one holder to the next.
func (s *session) drainLine(client *holdfast.Client, length int) time.Duration {
	const name = "line"
	gate, err := client.Lock(s.ctx, name)
	s.check(err)
	var waiters errgroup.Group
	entries := make(chan time.Time, length)
	for range length {
		waiters.Go(func() error {
			return client.Do(s.ctx, name, func(context.Context) error {
				entries <- time.Now()
				return nil
			}, holdfast.StrictOrder())
		})
	}
	testserver.Await(s, "the line", func() error {
		entry, err := client.Inspect(s.ctx, name)
		if err == nil && len(entry.Waiters) < length {
			err = fmt.Errorf("%d of %d wait", len(entry.Waiters), length)
		}
		return err
	})
	previous := time.Now()
	s.check(gate.Unlock(s.ctx))
	s.check(waiters.Wait())
	gaps := make([]time.Duration, length)
	for i := range gaps {
		entered := <-entries
		gaps[i], previous = entered.Sub(previous), entered
	}
	return median(gaps, func(d time.Duration) time.Duration { return d })
}
