package sqlstore_test

import (
	"context"
	"database/sql"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-lock/holdfast"
	"github.com/holdfast-lock/holdfast/integration/testserver"
	"github.com/holdfast-lock/holdfast/sqlschema"
	"github.com/holdfast-lock/holdfast/store"
)

func eachMySQL(t *testing.T, test func(t *testing.T, url string)) {
	eachOf(t, servers{"mariadb": testserver.SharedMariaDB, "mysql": testserver.SharedMySQL}, test)
}

// isolation is the query of a URL that sets the level, in a test that has the server's name.
func isolation(t *testing.T, level string) string {
	if strings.HasSuffix(t.Name(), "/mysql") {
		return "?transaction_isolation=%27" + level + "%27"
	}
	return "?tx_isolation=%27" + level + "%27"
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

// A lease that had only a place's 3 s would be lost if its first renewal had to wait, as for a pool's last connection.
func TestAGrantPastABusyGateHasItsWholeTTL(t *testing.T) {
	eachMySQL(t, func(t *testing.T, url string) {
		keepGateBusy(t, url)
		s, c := bare(t, url), newClaim("x", 1, true)
		require.Equal(t, c.TTL, acquire(t, s, c).TTL)
		entry, err := s.Inspect(t.Context(), c.Name)
		require.NoError(t, err)
		require.Len(t, entry.Holders, 1)
		require.Greater(t, entry.Holders[0].Left, c.TTL/2)
	})
}

// A new id moves the row within the index of lines: here to before the place where the rival's search waits.
func TestARivalCannotOverlookARowThatIsBeingHandedOff(t *testing.T) {
	for _, level := range []string{"READ-UNCOMMITTED", "READ-COMMITTED", "REPEATABLE-READ", "SERIALIZABLE"} {
		t.Run(level, func(t *testing.T) {
			eachMySQL(t, func(t *testing.T, url string) { stallAHandOff(t, url, url+isolation(t, level)) })
		})
	}
}

func stallAHandOff(t *testing.T, url, atLevel string) {
	giver, taker, rival := bare(t, atLevel), bare(t, atLevel), bare(t, atLevel)
	from, to := newClaim("x", 1, true), newClaim("x", 1, false)
	from.ID, to.ID = "f"+from.ID[1:], "0"+to.ID[1:]
	require.True(t, acquire(t, giver, newClaim("v", 1, true)).Granted())
	require.True(t, acquire(t, giver, from).Granted())
	require.NoError(t, giver.Release(t.Context(), from, time.Minute))
	// A lock on the gap before x stops the move halfway.
	gap := uncommitted(t, url, "SELECT 1 FROM holdfast_locks FORCE INDEX (line) WHERE name = 'w' LOCK IN SHARE MODE")
	transfer := func() store.State {
		state, err := store.HandOffStoreOf(taker).Transfer(t.Context(), to, from.ID)
		assert.NoError(t, err)
		return state
	}
	resume := func() { require.NoError(t, gap.Rollback()) }
	require.Equal(t, 1, grantedAfter(resume, transfer, asking(t, rival, newClaim("x", 1, true))))
}

func TestAWaiterSeesOnlyWhatIsCommitted(t *testing.T) {
	eachMySQL(t, func(t *testing.T, url string) {
		s := bare(t, url+isolation(t, "READ-UNCOMMITTED"))
		holder, waiter := newClaim("x", 1, true), newClaim("x", 1, true)
		require.True(t, acquire(t, s, holder).Granted())
		require.False(t, acquire(t, s, waiter).Granted())
		deleting := uncommitted(t, url, "DELETE FROM holdfast_locks WHERE id = '"+holder.ID+"'")
		require.False(t, acquire(t, s, waiter).Granted())
		require.NoError(t, deleting.Commit())
		require.True(t, acquire(t, s, waiter).Granted())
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
