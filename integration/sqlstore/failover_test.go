package sqlstore_test

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-lock/holdfast"
	"github.com/holdfast-lock/holdfast/fence"
	"github.com/holdfast-lock/holdfast/fence/sqlfence"
	"github.com/holdfast-lock/holdfast/integration/testserver"
	"github.com/holdfast-lock/holdfast/internal/drivers/sqlurl"
	"github.com/holdfast-lock/holdfast/internal/sql/fencetables"
	"github.com/holdfast-lock/holdfast/internal/sql/sqldialect"
	"github.com/holdfast-lock/holdfast/store"
)

// address is a name that can move to another server. Open connections stay with the old one.
type address struct {
	t      *testing.T
	target atomic.Pointer[driver.Connector]
}

func (a *address) moveTo(url string) {
	connector, err := sqlurl.Connector(url)
	require.NoError(a.t, err)
	a.target.Store(&connector)
}

func (a *address) Driver() driver.Driver { return (*a.target.Load()).Driver() }

func (a *address) Connect(ctx context.Context) (driver.Conn, error) {
	return (*a.target.Load()).Connect(ctx)
}

// pool returns an application's pool, full of idle connections.
func (a *address) pool() *sql.DB {
	const size = 12
	db := sql.OpenDB(a)
	a.t.Cleanup(func() { _ = db.Close() })
	db.SetMaxIdleConns(size)
	for range size {
		conn, err := db.Conn(a.t.Context())
		require.NoError(a.t, err)
		defer conn.Close()
	}
	return db
}

func eachPair(t *testing.T, test func(t *testing.T, url, standbyURL string, primary, standby *testserver.SQLServer)) {
	t.Parallel()
	for name, start := range map[string]func(testserver.TB) *testserver.SQLServer{
		"postgres": func(t testserver.TB) *testserver.SQLServer { return testserver.Postgres(t) },
		"mariadb":  func(t testserver.TB) *testserver.SQLServer { return testserver.MariaDB(t, testserver.BinaryLog...) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			primary := start(t)
			url := primary.NewDatabase(t)
			standby := primary.NewStandby()
			test(t, url, strings.Replace(url, primary.Addr, standby.Addr, 1), primary, standby)
		})
	}
}

func write(t *testing.T, guard *sqlfence.Guard, state store.State) error {
	return guard.Do(fence.With(t.Context(), fence.Token{Name: "x", Fence: state.Fence}), func(*sql.Tx) error { return nil })
}

func TestAPromotionKeepsWhatWasReplicatedAndFencesRisePastWhatWasNot(t *testing.T) {
	eachPair(t, func(t *testing.T, url, standbyURL string, primary, standby *testserver.SQLServer) {
		name := &address{t: t}
		name.moveTo(url)
		s, guard, kept := bareOn(t, name.pool()), sqlfence.New(name.pool()), newClaim("kept", 1, true)
		require.NoError(t, write(t, guard, acquire(t, s, kept)))
		primary.AwaitStandby(standby)
		standby.Promote()

		// The standby gets none of these grants.
		var lost store.State
		for range 50 {
			c := newClaim("x", 1, true)
			lost = acquire(t, s, c)
			require.NoError(t, s.Release(t.Context(), c, 0))
		}
		primary.Demote()
		name.moveTo(standbyURL)

		_, err := s.Renew(t.Context(), kept, kept.TTL, 0)
		require.True(t, sqldialect.ReadOnly(err), err)
		require.ErrorIs(t, err, store.ErrUnavailable)
		_, err = s.Renew(t.Context(), kept, kept.TTL, 0)
		require.NoError(t, err, "all the old connections cost one attempt")

		next := acquire(t, s, newClaim("x", 1, true))
		require.Greater(t, next.Fence, lost.Fence+int64(lost.Spare))
		require.NoError(t, write(t, guard, next))
		require.ErrorIs(t, write(t, guard, lost), sqlfence.ErrStale)
	})
}

func TestALeaseOutlivesAPoolOfSilentConnections(t *testing.T) {
	eachServer(t, func(t *testing.T, url string) {
		proxy, through := proxied(t, url)
		const ttl = 6 * time.Second
		name := &address{t: t}
		name.moveTo(through)
		full, single := name.pool(), name.pool()
		single.SetMaxOpenConns(1)
		var leases []*holdfast.Lease
		for i, db := range []*sql.DB{full, single} {
			lease, err := processOn(t, db).Lock(t.Context(), strconv.Itoa(i), holdfast.TTL(ttl))
			require.NoError(t, err)
			leases = append(leases, lease)
		}
		// By then the first sweep is over. It would keep the single connection for its whole timeout.
		granted := leases[1].Until()
		await(t, "the first renewal", func() bool { return leases[1].Until().After(granted) })
		proxy.Freeze()
		defer proxy.Heal()
		name.moveTo(url)
		renewedPast := time.Now().Add(ttl)
		for i, lease := range leases {
			await(t, "a renewal", func() bool { return lease.Context().Err() != nil || lease.Until().After(renewedPast) })
			require.NoError(t, lease.Context().Err(), i)
			require.NoError(t, lease.Unlock(t.Context()))
		}
	})
}

// Logical replication copies the rows and not the counter. The old primary's clock was ahead, too.
func TestACounterThatStartsAgainPassesNoHolder(t *testing.T) {
	t.Parallel()
	url := testserver.SharedPostgres(t).NewDatabase(t)
	db, s := testserver.OpenSQL(t, url), bare(t, url)
	for _, limit := range []int{1, 2} {
		exec(t, db, "DELETE FROM holdfast_locks; ALTER TABLE holdfast_locks ALTER ticket RESTART WITH 200000000000000")
		for range limit {
			require.True(t, acquire(t, s, newClaim("x", limit, true)).Granted())
		}
		for _, restart := range []string{"1", "100000000000000"} {
			exec(t, db, "ALTER TABLE holdfast_locks ALTER ticket RESTART WITH "+restart)
			require.False(t, acquire(t, s, newClaim("x", limit, true)).Granted())
		}
	}
}

func TestAWaiterKeepsOneConnectionAndWaitsForAFullServer(t *testing.T) {
	t.Parallel()
	url := testserver.Postgres(t, "max_connections=12").NewDatabase(t)
	lease, err := process(t, url).Lock(t.Context(), "x")
	require.NoError(t, err)
	var pools []*sql.DB
	done := make(chan error)
	for range 14 {
		db := testserver.OpenSQL(t, url)
		pools = append(pools, db)
		locks := processOn(t, db)
		go func() {
			err := locks.Do(t.Context(), "x", func(context.Context) error { return nil })
			_, _ = locks.Close(), db.Close()
			done <- err
		}()
	}
	superuser := process(t, testserver.AsAdmin(url))
	await(t, "the server to fill", func() bool {
		entry, _ := superuser.Inspect(t.Context(), "x")
		return len(entry.Waiters) >= 6
	})
	for _, db := range pools {
		require.LessOrEqual(t, db.Stats().OpenConnections, 1)
	}
	require.NoError(t, lease.Unlock(t.Context()))
	for range pools {
		require.NoError(t, <-done)
	}
}

func TestLocksAndTransactionsWorkWhenStatementsAreLogged(t *testing.T) {
	t.Parallel()
	url := testserver.MariaDB(t, "--log-bin=binlog", "--binlog-format=STATEMENT").NewDatabase(t)
	c := contend(t, []*holdfast.Client{process(t, url), process(t, url)}, 2)
	c.awaitProgress(t)
	c.stop()
	db := testserver.OpenSQL(t, url)
	require.NoError(t, write(t, sqlfence.New(db), store.State{Fence: 1}))
	n, err := fencetables.Schema.Locate(t.Context(), sqldialect.QueryOn(db), "")
	require.NoError(t, err)
	require.NoError(t, sqldialect.Transact(t.Context(), db, &sql.TxOptions{Isolation: n.Isolation()}, func(tx *sql.Tx) error {
		_, err := tx.Exec("DELETE FROM holdfast_fences")
		return err
	}))
}

// A dump that is loaded into a running server sets the counter back, and fails no statement.
func TestFencesRiseAfterADumpIsRestoredUnnoticed(t *testing.T) {
	t.Parallel()
	url := testserver.SharedMariaDB(t).NewDatabase(t)
	s, last := bare(t, url), store.State{}
	cycle := func() {
		c := newClaim("x", 1, true)
		state := acquire(t, s, c)
		require.Greater(t, state.Fence, last.Fence)
		last = state
		require.NoError(t, s.Release(t.Context(), c, 0))
	}
	cycle()
	dumped := last.Fence/store.FenceBlock + 1
	cycle()
	exec(t, testserver.OpenSQL(t, url), "ALTER TABLE holdfast_locks AUTO_INCREMENT = "+strconv.FormatInt(dumped, 10))
	time.Sleep(250 * time.Millisecond) // the least that a restore is assumed to take
	cycle()
}
