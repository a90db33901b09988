package sqlstore_test

import (
	"context"
	"database/sql"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-lock/holdfast"
	"github.com/holdfast-lock/holdfast/integration/testserver"
	"github.com/holdfast-lock/holdfast/sqlschema"
	"github.com/holdfast-lock/holdfast/store"
)

func eachMySQL(t *testing.T, test func(t *testing.T, url string)) {
	eachOf(t, servers{"mariadb": testserver.SharedMariaDB, "mysql": testserver.SharedMySQL}, test)
}

// uncommitted runs statement in a transaction that lasts until the test ends, or rolls it back.
func uncommitted(t *testing.T, url, statement string) *sql.Tx {
	tx, err := testserver.OpenSQL(t, url).Begin()
	require.NoError(t, err)
	t.Cleanup(func() { _ = tx.Rollback() })
	exec(t, tx, statement)
	return tx
}

// keepGateBusy stands for a crowd of processes, one of which is always adding a place.
func keepGateBusy(t *testing.T, url string) {
	bare(t, url)
	uncommitted(t, url, "SELECT zero FROM holdfast_locks_gate WHERE zero = 0 LOCK IN SHARE MODE")
}

func TestSuiteOnMariaDBWithABusyGate(t *testing.T) {
	url := testserver.SharedMariaDB(t).NewDatabase(t)
	keepGateBusy(t, url)
	runSuite(t, url)
}

func TestSuiteOnMySQLWithABusyGate(t *testing.T) {
	url := testserver.SharedMySQL(t).NewDatabase(t)
	keepGateBusy(t, url)
	runSuite(t, url)
}

func TestALowerTicketIsNeverOverlookedWithABusyGate(t *testing.T) {
	for _, limit := range []int{1, 2} {
		t.Run(fmt.Sprint(limit), func(t *testing.T) {
			eachMySQL(t, func(t *testing.T, url string) {
				stall := installStall(t, url, "AFTER")
				keepGateBusy(t, url)
				requireOneGrant(t, url, stall, limit, limit)
			})
		})
	}
}

// Otherwise all the processes together would get one lock in the time that a commit takes.
func TestASlowCommitHoldsUpNoOtherName(t *testing.T) {
	eachMySQL(t, func(t *testing.T, url string) {
		stall := installStall(t, url, "AFTER")
		keepGateBusy(t, url)
		slow, slowStore, other := newClaim("order:1", 1, true), bare(t, url), bare(t, url)
		slow.Owner.PID = stalledPID
		resume, done := stall(), make(chan store.State, 1)
		go func() { done <- asking(t, slowStore, slow)() }()
		dirty, err := testserver.OpenSQL(t, url).BeginTx(t.Context(), &sql.TxOptions{Isolation: sql.LevelReadUncommitted})
		require.NoError(t, err)
		defer func() { _ = dirty.Rollback() }()
		await(t, "the slow INSERT", func() bool {
			return dirty.QueryRow("SELECT id FROM holdfast_locks WHERE name = 'order:1'").Scan(new(string)) == nil
		})
		require.True(t, acquire(t, other, newClaim("order:2", 1, true)).Granted())
		require.Empty(t, done)
		resume()
		require.True(t, (<-done).Granted())
	})
}

// The INSERT that grants skips a busy gate. It must not skip a busy row of the line as well.
func TestAReleaseThatIsRolledBackFreesNothing(t *testing.T) {
	eachMySQL(t, func(t *testing.T, url string) {
		holder := newClaim("x", 1, true)
		require.True(t, acquire(t, bare(t, url), holder).Granted())
		releasing := uncommitted(t, url, "DELETE FROM holdfast_locks WHERE id = '"+holder.ID+"'")
		rollBack := func() { require.NoError(t, releasing.Rollback()) }
		require.Zero(t, grantedAfter(rollBack, asking(t, bare(t, url), newClaim("x", 1, true))))
	})
}

func TestAPlaceThatIsGrantedAsItIsIsALeaseLikeAnyOther(t *testing.T) {
	eachMySQL(t, func(t *testing.T, url string) {
		keepGateBusy(t, url)
		s := bare(t, url)
		holders := func(name string) []store.Party {
			entry, err := s.Inspect(t.Context(), name)
			require.NoError(t, err)
			return entry.Holders
		}
		for _, now := range []bool{false, true} {
			c := newClaim(fmt.Sprint("broken ", now), 1, true)
			state := acquire(t, s, c)
			require.Len(t, holders(c.Name), 1)
			require.Less(t, state.TTL, c.TTL)
			require.LessOrEqual(t, time.Until(state.Since.Add(state.TTL)), holders(c.Name)[0].Left+time.Second, "trusted beyond its row")
			held, err := s.Break(t.Context(), c.Name, now)
			require.NoError(t, err)
			require.True(t, held)
			_, err = s.Renew(t.Context(), c, c.TTL, 0)
			require.ErrorIs(t, err, store.ErrLost)
		}

		kept := newClaim("kept", 1, true)
		kept.Keep = time.Hour
		require.True(t, acquire(t, s, kept).Granted())
		require.Greater(t, holders(kept.Name)[0].Left, time.Hour/2, "AtLeast must not wait for a renewal")

		lease, err := process(t, url).Lock(t.Context(), "renewed", holdfast.TTL(time.Hour))
		require.NoError(t, err)
		await(t, "the whole TTL", func() bool { return holders("renewed")[0].Left > time.Hour/2 })
		require.NoError(t, lease.Unlock(t.Context()))
	})
}

func TestABusyGateIsSeldomTried(t *testing.T) {
	eachMySQL(t, func(t *testing.T, url string) {
		keepGateBusy(t, url)
		var statements atomic.Int64
		s := bareOn(t, intercepted(t, url, func() { statements.Add(1) }))
		twoStatements := 0
		for i := range 40 {
			statements.Store(0)
			require.True(t, acquire(t, s, newClaim(fmt.Sprint(i), 1, true)).Granted())
			if statements.Load() == 2 { // its INSERT and its look
				twoStatements++
			}
		}
		require.Greater(t, twoStatements, 10, "a slow machine advances the counter more often")
	})
}

func TestLostStripesAreMended(t *testing.T) {
	eachMySQL(t, func(t *testing.T, url string) {
		d := administer(t, url)
		s := bare(t, url+"?sql_mode=%27%27") // a lax mode would hide a NULL
		require.True(t, acquire(t, s, newClaim("x", 1, true)).Granted())
		for _, statement := range []string{"DELETE FROM holdfast_locks_stripes WHERE stripe > 0", "DROP TABLE holdfast_locks_stripes"} {
			exec(t, d.admin, statement)
			require.False(t, acquire(t, s, newClaim("x", 1, true)).Granted())
			var stripes int
			require.NoError(t, d.admin.QueryRow("SELECT count(*) FROM holdfast_locks_stripes").Scan(&stripes))
			require.Equal(t, 4096, stripes, statement)
		}
	})
}

// Its rights were given table by table, before there were stripes.
func TestAUserWithNoRightToTheStripesTakesTurnsWithTheOthers(t *testing.T) {
	eachMySQL(t, func(t *testing.T, url string) {
		d := administer(t, url)
		app, asApp := d.newUser("app")
		d.runScript(sqlschema.Options{Users: []string{app}})
		exec(t, d.admin, "REVOKE ALL ON holdfast_locks_stripes FROM "+app)
		c := contend(t, []*holdfast.Client{process(t, asApp), process(t, url)}, 2)
		c.awaitProgress(t)
		c.stop()
		require.NoError(t, process(t, asApp).Do(t.Context(), "deploy", func(context.Context) error {
			requireTry(t, false, url)
			return nil
		}))
	})
}
