package sqlstore_test

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-lock/holdfast"
	"github.com/holdfast-lock/holdfast/internal/testserver"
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
		"postgres": testserver.Postgres, "mariadb": testserver.MariaDB,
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
func TestGrantsAndReleasesWaitForTheDisk(t *testing.T) {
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
