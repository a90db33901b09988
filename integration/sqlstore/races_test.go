package sqlstore_test

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-lock/holdfast/integration/faultproxy"
	"github.com/holdfast-lock/holdfast/integration/testserver"
	"github.com/holdfast-lock/holdfast/internal/drivers/sqlurl"
	"github.com/holdfast-lock/holdfast/store"
)

// race is a store behind a proxy, and a rival that reaches the database directly.
type race struct {
	*testing.T
	url      string
	proxy    *faultproxy.Proxy
	s, rival store.Store
}

func eachRace(t *testing.T, test func(race)) {
	eachServer(t, func(t *testing.T, url string) {
		proxy, through := proxied(t, url)
		test(race{t, url, proxy, bare(t, through), bare(t, url)})
	})
}

// eachRaceInText is eachRace for traps that look for a statement's text. The store does
// not know its driver, and so prepares nothing.
func eachRaceInText(t *testing.T, test func(race)) {
	eachServer(t, func(t *testing.T, url string) {
		proxy, through := proxied(t, url)
		connector, err := sqlurl.Connector(through)
		require.NoError(t, err)
		db := sql.OpenDB(wrapped{connector})
		t.Cleanup(func() { _ = db.Close() })
		test(race{t, url, proxy, bareOn(t, db), bare(t, url)})
	})
}

// wrapped hides its driver's type, as tracing does.
type wrapped struct{ driver.Connector }

func (w wrapped) Driver() driver.Driver { return struct{ driver.Driver }{w.Connector.Driver()} }

// strand fails an Acquire at the first statement that contains text, and
// returns a function that delivers that statement.
func (r race) strand(c *store.Claim, text string) (deliver func()) {
	trap := r.proxy.StrandRequest(text)
	_, err := r.s.Acquire(r.Context(), c)
	require.ErrorIs(r, err, store.ErrUnavailable)
	require.False(r, store.HadNoEffect(err))
	return func() {
		trap.Release()
		<-trap.Done()
	}
}

func (r race) holders() []store.Party {
	entry, err := r.rival.Inspect(r.Context(), "x")
	require.NoError(r, err)
	return entry.Holders
}

func (r race) blocker() (release func()) {
	c := newClaim("x", 1, true)
	require.True(r, acquire(r.T, r.rival, c).Granted())
	return func() { require.NoError(r, r.rival.Release(r.Context(), c, 0)) }
}

func TestALostReplyMakesOneHold(t *testing.T) {
	eachRace(t, func(r race) {
		c := newClaim("x", 1, true)
		r.proxy.DropReply(c.ID)
		_, err := r.s.Acquire(r.Context(), c)
		require.ErrorIs(r, err, store.ErrUnavailable)
		state := acquire(r.T, r.s, c)
		require.Len(r, r.holders(), 1)
		require.Equal(r, r.holders()[0].Fence, state.Fence)
		require.NoError(r, r.s.Release(r.Context(), c, 0))
		r.blocker()
	})
}

func TestAnInsertThatArrivesAfterTheReleaseHoldsNothing(t *testing.T) {
	eachRace(t, func(r race) {
		c := newClaim("x", 1, true)
		deliver := r.strand(c, c.ID)
		require.True(r, acquire(r.T, r.s, c).Granted())
		require.NoError(r, r.s.Release(r.Context(), c, 0))
		require.ErrorIs(r, r.s.Release(r.Context(), c, 0), store.ErrLost, "a repeat must leave the tombstone")
		r.blocker()()
		deliver()
		require.Empty(r, r.holders())
		r.blocker()
	})
}

func TestASlowAcquireLeavesNoTombstoneOnceItIsAnswered(t *testing.T) {
	eachRace(t, func(r race) {
		c := newClaim("x", 1, true)
		trap := r.proxy.DelayRequest(c.ID)
		ctx, cancel := context.WithCancel(r.Context())
		go func() {
			<-trap.Sprung()
			cancel()
		}()
		_, err := r.s.Acquire(ctx, c)
		require.ErrorIs(r, err, context.Canceled)
		require.ErrorIs(r, r.s.Release(r.Context(), c, 0), store.ErrLost)
		trap.Release()
		<-trap.Done()
		require.Empty(r, r.holders())
		db := testserver.OpenSQL(r, r.url)
		await(r.T, "the tombstone to go", func() bool { return len(namesIn(r.T, db)) == 0 })
	})
}

func TestAnInsertThatArrivesAfterABreakIsNotRenewed(t *testing.T) {
	eachRace(t, func(r race) {
		c := newClaim("x", 1, true)
		deliver := r.strand(c, c.ID)
		require.True(r, acquire(r.T, r.s, c).Granted())
		_, err := r.rival.Break(r.Context(), "x", true)
		require.NoError(r, err)
		r.blocker()
		deliver()
		_, err = r.s.Renew(r.Context(), c, c.TTL, 0)
		require.ErrorIs(r, err, store.ErrLost)
	})
}

func TestAPlaceThatArrivesLateDoesNotShortenTheGrant(t *testing.T) {
	eachRaceInText(t, func(r race) {
		release, c := r.blocker(), newClaim("x", 1, true)
		ahead := newClaim("x", 1, true) // so that c only refreshes its place
		acquire(r.T, r.s, ahead)
		acquire(r.T, r.s, c)
		deliver := r.strand(c, " SET since = ")
		release()
		_ = r.s.Release(r.Context(), ahead, 0) // its place may have lapsed
		require.True(r, acquire(r.T, r.s, c).Granted())
		deliver()
		require.Len(r, r.holders(), 1)
		require.Greater(r, r.holders()[0].Left, c.TTL/2)
	})
}

func TestATrysRetreatThatArrivesLateDoesNotEndTheGrant(t *testing.T) {
	eachRaceInText(t, func(r race) {
		c := newClaim("x", 1, false)
		c.Owner.PID, c.Owner.Label = 987654321, "987654321" // each driver sends one of them as text
		// The blocker comes between the try's look and its INSERT.
		insert, blocker := r.proxy.DelayRequest("987654321"), newClaim("x", 1, true)
		go func() {
			<-insert.Sprung()
			asking(r.T, r.rival, blocker)()
			insert.Release()
		}()
		deliverRetreat := r.strand(c, "DELETE ")
		require.NoError(r, r.rival.Release(r.Context(), blocker, 0))
		require.True(r, acquire(r.T, r.s, c).Granted())
		deliverRetreat()
		require.Len(r, r.holders(), 1)
	})
}

// grantedAfter starts the acquires in turn while the database holds the first
// back, then unblocks it, and returns how many were granted.
func grantedAfter(unblock func(), acquires ...func() store.State) (granted int) {
	results := make(chan store.State, len(acquires))
	for _, acquire := range acquires {
		go func() { results <- acquire() }()
		time.Sleep(300 * time.Millisecond) // a slow machine only makes the test milder
	}
	unblock()
	for range acquires {
		if (<-results).Granted() {
			granted++
		}
	}
	return granted
}

func asking(t *testing.T, s store.Store, c *store.Claim) func() store.State {
	return func() store.State {
		state, err := s.Acquire(t.Context(), c)
		if err != nil {
			t.Error(err)
		}
		return state
	}
}

func TestARenewalAboutToCommitStopsATakeover(t *testing.T) {
	eachRace(t, func(r race) {
		r.blocker()
		require.NoError(r, r.rival.Close()) // its sweep would delete the row
		db := testserver.OpenSQL(r, r.url)
		tx, err := db.Begin()
		require.NoError(r, err)
		defer func() { _ = tx.Rollback() }() // if the test fails
		exec(r.T, db, "UPDATE holdfast_locks SET expires = since + 1")
		exec(r.T, tx, "UPDATE holdfast_locks SET expires = since + 300000000")
		commit := func() { require.NoError(r, tx.Commit()) }
		require.Zero(r, grantedAfter(commit, asking(r.T, r.s, newClaim("x", 1, true))))
	})
}

// A trigger holds an INSERT back before its commit, while another asks for the last permit.
func TestALowerTicketIsNeverOverlooked(t *testing.T) {
	for _, c := range []struct {
		when              string
		limit, otherLimit int
	}{{"BEFORE", 1, 1}, {"BEFORE", 1, store.Unlimited}, {"AFTER", 1, 1}, {"AFTER", 2, 2}} {
		t.Run(fmt.Sprint(c.when, c.limit, c.otherLimit), func(t *testing.T) {
			eachServer(t, func(t *testing.T, url string) {
				requireOneGrant(t, url, installStall(t, url, c.when), c.limit, c.otherLimit)
			})
		})
	}
}

// stalledPID marks the claims that installStall holds back.
const stalledPID = 7

// installStall returns a function that holds back INSERTs until its own result is called.
func installStall(t *testing.T, url, when string) (stall func() (resume func())) {
	trigger := `CREATE TRIGGER stall ` + when + ` INSERT ON holdfast_locks FOR EACH ROW
		BEGIN IF NEW.pid = 7 THEN DO GET_LOCK(DATABASE(), 60), RELEASE_LOCK(DATABASE()); END IF; END`
	lock, unlock := "DO GET_LOCK(DATABASE(), 60)", "DO RELEASE_LOCK(DATABASE())"
	if strings.HasPrefix(url, "postgres:") {
		trigger = `CREATE FUNCTION stall() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_advisory_xact_lock(7); RETURN NEW; END';
			CREATE TRIGGER stall ` + when + ` INSERT ON holdfast_locks FOR EACH ROW WHEN (NEW.pid = 7) EXECUTE FUNCTION stall()`
		lock, unlock = "SELECT pg_advisory_lock(7)", "SELECT pg_advisory_unlock(7)"
	}
	bare(t, url)
	conn, err := testserver.OpenSQL(t, testserver.AsAdmin(url)).Conn(t.Context())
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	exec(t, conn, trigger)
	return func() func() {
		exec(t, conn, lock)
		return func() { exec(t, conn, unlock) }
	}
}

func requireOneGrant(t *testing.T, url string, stall func() func(), limit, otherLimit int) {
	levels := []string{"", isolation(t, "READ-COMMITTED")}
	if strings.HasPrefix(url, "postgres:") {
		levels = []string{"", "?default_transaction_isolation=repeatable%20read", "?default_transaction_isolation=serializable"}
	}
	s := bare(t, url)
	for _, level := range levels {
		for range limit - 1 {
			require.True(t, acquire(t, s, newClaim("x"+level, limit, true)).Granted())
		}
		slow, quick := newClaim("x"+level, limit, true), newClaim("x"+level, otherLimit, true)
		slow.Owner.PID = stalledPID
		granted := grantedAfter(stall(), asking(t, bare(t, url+level), slow), asking(t, bare(t, url+level), quick))
		require.Equal(t, 1, granted, level)
	}
}

// MySQL reads its clock before it waits for a row, so any renewal can be such a one.
func TestARenewalThatArrivesLateDoesNotShortenTheGrant(t *testing.T) {
	eachRaceInText(t, func(r race) {
		c := newClaim("x", 1, true)
		require.True(r, acquire(r.T, r.s, c).Granted())
		trap := r.proxy.StrandRequest(" SET since = ")
		_, err := r.s.Renew(r.Context(), c, c.TTL, 0)
		require.ErrorIs(r, err, store.ErrUnavailable)
		_, err = r.s.Renew(r.Context(), c, time.Hour, 0)
		require.NoError(r, err)
		trap.Release()
		<-trap.Done()
		require.Greater(r, r.holders()[0].Left, time.Hour/2)
	})
}

// Under AtLeast every renewal aims at one moment, and MySQL does not count a row that stays as it was.
func TestARenewalToTheSameExpiryIsNoLoss(t *testing.T) {
	t.Parallel()
	const stoppedClock = "?timestamp=1800000000"
	s, c := bare(t, testserver.SharedMariaDB(t).NewDatabase(t)+stoppedClock), newClaim("x", 1, true)
	require.True(t, acquire(t, s, c).Granted())
	for range 2 {
		_, err := s.Renew(t.Context(), c, c.TTL, time.Hour)
		require.NoError(t, err)
	}
}
