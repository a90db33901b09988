package sqlstore_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/holdfast-lock/holdfast"
	"github.com/holdfast-lock/holdfast/integration/testserver"
	"github.com/holdfast-lock/holdfast/sqlstore"
	"github.com/holdfast-lock/holdfast/store"
)

// contest has clients take one name until stop, and checks each grant against the last.
type contest struct {
	cycles atomic.Int64
	stop   func()

	mu   sync.Mutex
	last *holdfast.Lease
}

func contend(t *testing.T, clients []*holdfast.Client, goroutines int) *contest {
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	c := &contest{stop: func() { cancel(); running.Wait() }}
	t.Cleanup(c.stop)
	for i := range len(clients) * goroutines {
		running.Go(func() {
			for {
				lease, err := clients[i%len(clients)].Lock(ctx, "x")
				if err != nil {
					if ctx.Err() == nil {
						t.Error(err)
					}
					return
				}
				c.enter(t, lease)
				time.Sleep(time.Millisecond)
				if err := lease.Unlock(ctx); err != nil && !errors.Is(err, holdfast.ErrUnavailable) && !errors.Is(err, holdfast.ErrLost) {
					t.Error(err)
				}
			}
		})
	}
	return c
}

func (c *contest) enter(t *testing.T, lease *holdfast.Lease) {
	c.mu.Lock()
	defer c.mu.Unlock()
	earlierIsLive := c.last != nil && c.last.Context().Err() == nil
	if lease.Context().Err() != nil {
		return
	}
	if earlierIsLive || c.last != nil && c.last.Fence() >= lease.Fence() {
		t.Errorf("fence %d followed %d, which is live: %v", lease.Fence(), c.last.Fence(), earlierIsLive)
	}
	c.last = lease
	c.cycles.Add(1)
}

func (c *contest) awaitProgress(t *testing.T) {
	goal := c.cycles.Load() + 60
	await(t, "more grants", func() bool { return c.cycles.Load() >= goal })
}

func TestCrashesUnderLoadNeverDoubleAGrant(t *testing.T) {
	t.Parallel()
	for name, start := range map[string]func(testserver.TB, ...string) *testserver.SQLServer{
		"postgres": testserver.Postgres, "mariadb": testserver.MariaDB, "mysql": testserver.MySQL,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := start(t)
			url := server.NewDatabase(t)
			steady, err := process(t, url).Lock(t.Context(), "steady", holdfast.TTL(time.Hour))
			require.NoError(t, err)
			ttl := holdfast.TTL(2 * time.Second)
			c := contend(t, []*holdfast.Client{process(t, url, ttl), process(t, url, ttl), process(t, url, ttl, holdfast.StrictOrder())}, 3)
			for range 2 {
				c.awaitProgress(t)
				server.Restart()
			}
			c.awaitProgress(t)
			c.stop()

			_, err = process(t, url).TryLock(t.Context(), "steady")
			require.ErrorIs(t, err, holdfast.ErrBusy)
			require.NoError(t, steady.Unlock(t.Context()))

			// With no row left, only the table's counter remembers the fences.
			exec(t, testserver.OpenSQL(t, url), "DELETE FROM holdfast_locks")
			server.Restart()
			lease, err := process(t, url).Lock(t.Context(), "x")
			require.NoError(t, err)
			c.enter(t, lease)
		})
	}
}

// With the log writer slowed, a crash loses whatever did not wait for the disk.
func TestGrantsAndReleasesOfLongLeasesWaitForTheDisk(t *testing.T) {
	t.Parallel()
	server := testserver.Postgres(t, "wal_writer_delay=10s")
	url := server.NewDatabase(t)
	holders := func() []store.Party {
		server.Restart()
		entry, err := bare(t, url).Inspect(t.Context(), "x")
		require.NoError(t, err)
		return entry.Holders
	}
	s, c := bare(t, url), newClaim("x", 1, true)
	require.True(t, acquire(t, s, c).Granted())
	require.NoError(t, s.Release(t.Context(), c, 0))
	require.Empty(t, holders())

	state := acquire(t, bare(t, url), newClaim("x", 1, true))
	survivors := holders()
	require.Len(t, survivors, 1)
	require.Equal(t, state.Fence, survivors[0].Fence)
}

func TestAGrantTakesEarlierReleasesToTheDisk(t *testing.T) {
	t.Parallel()
	server := testserver.Postgres(t, "wal_writer_delay=10s")
	url := server.NewDatabase(t)
	db := testserver.OpenSQL(t, url)
	db.SetMaxOpenConns(1) // the grant must not inherit the release's setting
	s, first := bareOn(t, db), newClaim("x", 1, true)
	first.TTL = 30 * time.Second
	require.True(t, acquire(t, s, first).Granted())
	require.NoError(t, s.Release(t.Context(), first, 0))
	second := acquire(t, s, newClaim("x", 1, true))
	server.Restart()
	entry, err := bare(t, url).Inspect(t.Context(), "x")
	require.NoError(t, err)
	require.Len(t, entry.Holders, 1)
	require.Equal(t, second.Fence, entry.Holders[0].Fence)
}

func TestSQLitesPoolStaysAsDurableAsItWas(t *testing.T) {
	t.Parallel()
	db := testserver.OpenSQL(t, testserver.SQLite(t))
	db.SetMaxOpenConns(1)
	locks := processOn(t, db)
	for _, level := range []string{"2", "3"} {
		exec(t, db, "PRAGMA synchronous = "+level)
		require.NoError(t, locks.Do(t.Context(), "x", func(context.Context) error { return nil }))
		var after string
		require.NoError(t, db.QueryRow("PRAGMA synchronous").Scan(&after))
		require.Equal(t, level, after)
	}
}

func TestTwentyContendersBehindPgBouncer(t *testing.T) {
	t.Parallel()
	url := testserver.PgBouncer(t, testserver.SharedPostgres(t)).NewDatabase(t)
	const ttl = 2 * time.Second
	proxy, through := proxied(t, url)
	doomed, err := process(t, through).Lock(t.Context(), "x", holdfast.TTL(ttl))
	require.NoError(t, err)
	var clients []*holdfast.Client
	for range 20 {
		clients = append(clients, process(t, url))
	}
	c := contend(t, clients, 1)
	c.enter(t, doomed)
	proxy.Refuse()
	entry, err := clients[0].Inspect(t.Context(), "x")
	require.NoError(t, err)
	for _, holder := range entry.Holders {
		if holder.Fence == doomed.Fence() {
			require.LessOrEqual(t, holder.Left, ttl+2*time.Millisecond)
		}
	}
	c.awaitProgress(t)
	c.stop()
	proxy.Heal()
}

// A synctest bubble's wall clock starts in 2000, and a sleep moves it at will.
func TestClientsClocksAndTimeZonesDoNotMatter(t *testing.T) {
	eachDatabase(t, func(t *testing.T, url string) {
		east, west := url, url
		if strings.HasPrefix(url, "postgres:") {
			east, west = url+"?timezone=Etc/GMT-12", url+"?timezone=Etc/GMT%2B12"
		} else if !isSQLite(url) {
			east, west = url+"?time_zone=%27%2B12:00%27", url+"?time_zone=%27-12:00%27"
		}
		observer := bare(t, url)
		synctest.Test(t, func(t *testing.T) {
			behind, holder := bare(t, west), newClaim("x", 1, true)
			require.True(t, acquire(t, behind, holder).Granted())
			time.Sleep(100 * 365 * 24 * time.Hour)
			state := acquire(t, bare(t, east), newClaim("x", 1, false))
			require.False(t, state.Granted())
			require.InDelta(t, holder.TTL, state.Left, float64(holder.TTL/2))
			_, err := behind.Renew(t.Context(), holder, time.Hour, 0)
			require.NoError(t, err)
		})
		entry, err := observer.Inspect(t.Context(), "x")
		require.NoError(t, err)
		require.InDelta(t, time.Hour, entry.Holders[0].Left, float64(5*time.Minute))
		require.WithinDuration(t, time.Now(), entry.Holders[0].Since, 5*time.Minute)
	})
}

func TestManyProcessesStartOnAnEmptyDatabase(t *testing.T) {
	eachDatabase(t, func(t *testing.T, url string) {
		var starting errgroup.Group
		for i := range 10 {
			locks := process(t, url)
			starting.Go(func() error { return locks.Do(t.Context(), fmt.Sprint(i), func(context.Context) error { return nil }) })
		}
		require.NoError(t, starting.Wait())
	})
}

func TestBadSettingsFailAtOnceAndSayWhy(t *testing.T) {
	t.Parallel()
	file, mariadb := testserver.OpenSQL(t, testserver.SQLite(t)), testserver.SharedMariaDB(t).NewDatabase(t)
	for want, s := range map[string]store.Store{
		"DB is nil":     sqlstore.New(nil),
		"option is nil": sqlstore.New(file, nil),
		"table name":    sqlstore.New(file, sqlstore.Table("x; DROP TABLE y")),
		"schema name":   sqlstore.New(file, sqlstore.Schema("")),
		"no schemas":    sqlstore.New(file, sqlstore.Schema("s")),
		"Poll is 0s":    sqlstore.New(file, sqlstore.Poll(0)),
		"autocommit":    sqlstore.New(testserver.OpenSQL(t, mariadb+"?autocommit=0")),
		"Access denied": sqlstore.New(testserver.OpenSQL(t, strings.Replace(mariadb, testserver.SQLPassword, "x", 1))),
	} {
		locks := holdfast.New(s)
		_, err := locks.Lock(t.Context(), "x")
		require.ErrorContains(t, err, want)
		require.NotErrorIs(t, err, holdfast.ErrUnavailable)
		require.NoError(t, locks.Close())
	}
	_, err := sqlstore.DDL(0)
	require.Error(t, err)
}

// Applications often give SQLite one connection, and may keep it for long.
func TestAStatementThatWaitsForSQLitesPoolEndsWithTheStore(t *testing.T) {
	t.Parallel()
	db := testserver.OpenSQL(t, testserver.SQLite(t))
	db.SetMaxOpenConns(1)
	s := bareOn(t, db)
	acquire(t, s, newClaim("prepares the statement", 1, true))
	// It must be the claim that waits, and not the first sweep.
	swept := newClaim("swept", 1, true)
	acquire(t, s, swept)
	require.NoError(t, s.Release(t.Context(), swept, time.Millisecond))
	await(t, "the sweeps", func() bool { return len(namesIn(t, db)) == 1 })

	taken, err := db.Conn(t.Context())
	require.NoError(t, err)
	waits := db.Stats().WaitCount
	var asking sync.WaitGroup
	asking.Go(func() { _, _ = s.Acquire(t.Context(), newClaim("ghost", 1, true)) })
	await(t, "the claim to wait", func() bool { return db.Stats().WaitCount > waits })
	require.NoError(t, s.Close())
	require.NoError(t, taken.Close())
	asking.Wait()
	require.NotContains(t, namesIn(t, db), "ghost")
}
