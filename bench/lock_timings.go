package main

import (
	"context"
	"database/sql"
	"errors"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/holdfast-lock/holdfast"
	"github.com/holdfast-lock/holdfast/fence/redisfence"
	"github.com/holdfast-lock/holdfast/fence/sqlfence"
	"github.com/holdfast-lock/holdfast/integration/testserver"
	"github.com/holdfast-lock/holdfast/memstore"
	"github.com/holdfast-lock/holdfast/storeurl"
)

// timeEach times f over fresh names, from as many goroutines as a busy service has.
func (s *session) timeEach(feature, through string, size int, f func(name string) error) {
	s.timeFeature(timing{feature, through, size, "calls", func(size int) time.Duration {
		names, started := freshNames(size), time.Now()
		s.inParallel(names, f)
		return time.Since(started)
	}})
}

func (s *session) timeLockKinds() {
	var redlockNodes []string
	for range 5 {
		redlockNodes = append(redlockNodes, testserver.Redis(s).Addr)
	}
	for _, deployment := range []struct {
		name  string
		start func() string
	}{
		{"Redis", func() string { return "redis://" + testserver.Redis(s).Addr }},
		{"Sentinel", func() string { return testserver.Sentinel(s, 1).URL() }},
		{"Cluster", func() string { return testserver.Cluster(s, 3, 0).URL() }},
		{"Redlock", func() string { return "redlock://" + strings.Join(redlockNodes, ",") }},
		{"ZooKeeper", func() string { return "zk://" + testserver.ZooKeeper(s).Addr + "/locks" }},
		{"etcd", func() string { return "etcd://" + testserver.Etcd(s).Addr }},
		{"PostgreSQL", func() string { return testserver.Postgres(s).NewDatabase(s) }},
		{"MariaDB", func() string { return testserver.MariaDB(s).NewDatabase(s) }},
		{"SQLite", func() string { return testserver.SQLite(s) }},
	} {
		client, err := storeurl.Open(s.ctx, deployment.start())
		s.check(err)
		s.check(client.Do(s.ctx, "warm-up", nothing))
		s.timeKindsOn(client, deployment.name)
		s.check(client.Close())
	}
}

// timeKindsOn prints one row for a store: the time per call at 200 and 2,000 calls.
func (s *session) timeKindsOn(client *holdfast.Client, store string) {
	const usual = 200
	three := func(name string) []string { return numbered(name, 3) }
	do := func(options ...holdfast.Option) func(string) error {
		return func(name string) error { return client.Do(s.ctx, name, nothing, options...) }
	}
	header, cells := "Store", []string{store}
	cell := func(kind string, run func(names []string) time.Duration) {
		small, large := run(freshNames(usual)), run(freshNames(10*usual))
		header, cells = header+" | "+kind, append(cells, short(small/usual)+" / "+short(large/(10*usual)))
	}
	timed := func(f func(string) error) func([]string) time.Duration {
		return func(names []string) time.Duration {
			started := time.Now()
			s.inParallel(names, f)
			return time.Since(started)
		}
	}
	for _, kind := range []struct {
		name string
		call func(string) error
	}{
		{"Lock", do()},
		{"Shared", do(holdfast.Shared())},
		{"Limit", do(holdfast.Limit(3))},
		{"AtLeast", do(holdfast.AtLeast(100 * time.Millisecond))},
		{"LockAll of 3", func(name string) error { return client.DoAll(s.ctx, three(name), nothing) }},
		{"LockAny of 3", func(name string) error {
			lease, err := client.LockAny(s.ctx, three(name))
			if err != nil {
				return err
			}
			return lease.Unlock(s.ctx)
		}},
	} {
		if errors.Is(kind.call("probe"), holdfast.ErrUnsupported) {
			header, cells = header+" | "+kind.name, append(cells, "unsupported")
			continue
		}
		cell(kind.name, timed(kind.call))
	}
	cell("List, per lock", func(names []string) time.Duration {
		lease, err := client.LockAll(s.ctx, names)
		s.check(err)
		started := time.Now()
		for _, err := range client.List(s.ctx, "tenant/") {
			s.check(err)
		}
		took := time.Since(started)
		s.check(lease.Unlock(s.ctx))
		return took
	})
	s.printRow(header, cells...)
}

// timeGuards takes its leases from memory, so that only the guard counts.
func (s *session) timeGuards() {
	locks := holdfast.New(memstore.New())
	defer locks.Close()
	guarded := func(through string, size int, write func(ctx context.Context, name string) error) {
		call := func(name string) error {
			return locks.Do(s.ctx, name, func(ctx context.Context) error { return write(ctx, name) })
		}
		s.check(call("warm-up"))
		s.timeEach("A guarded write", through, size, call)
	}

	onRedis := redisfence.New(testserver.Redis(s).Client())
	defer onRedis.Close()
	guarded("redisfence", 2000, func(ctx context.Context, name string) error {
		return onRedis.Do(ctx, name, func(tx redis.Cmdable) error { return tx.Set(ctx, name, 1, 0).Err() })
	})
	for _, database := range [][2]string{
		{"PostgreSQL", testserver.Postgres(s).NewDatabase(s)},
		{"MariaDB", testserver.MariaDB(s).NewDatabase(s)},
		{"SQLite", testserver.SQLite(s)},
	} {
		db := s.openSQL(database[1])
		_, err := db.Exec("CREATE TABLE visits (n integer)")
		s.check(err)
		guard := sqlfence.New(db)
		guarded("sqlfence, "+database[0], 200, func(ctx context.Context, _ string) error {
			return guard.Do(ctx, func(tx *sql.Tx) error {
				_, err := tx.ExecContext(ctx, "INSERT INTO visits VALUES (1)")
				return err
			})
		})
		s.check(db.Close())
	}
}
