package engine_test

import (
	"fmt"
	"regexp"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-lock/holdfast/integration/testserver"
	"github.com/holdfast-lock/holdfast/sale"
)

// commandsRun counts the commands since the statistics were reset, those in scripts too.
func (f *fixture) commandsRun() (n int) {
	for _, match := range regexp.MustCompile(`:calls=(\d+)`).FindAllStringSubmatch(f.redis.Info(f.ctx, "commandstats").Val(), -1) {
		calls, _ := strconv.Atoi(match[1])
		n += calls
	}
	return n
}

func TestIdleSalesCostNothing(t *testing.T) {
	f, _ := newStored(t, sale.Spec{Stock: 1, Hold: time.Hour})
	specs := make([]sale.Spec, 200)
	for i := range specs {
		specs[i] = sale.Spec{ID: fmt.Sprint("idle", i), Stock: 1}
	}
	require.NoError(t, f.CreateAll(f.ctx, specs))
	f.work()
	recorded := newTable()
	f.consume("g", recorded.record)
	f.await("the consumer to join every sale", func() bool {
		all, err := f.Statuses(f.ctx)
		for _, status := range all {
			if _, joined := status.Groups["g"]; !joined {
				return false
			}
		}
		return err == nil
	})
	// A visit to each sale in a second would take thousands.
	f.await("a quiet second", func() bool {
		require.NoError(t, f.redis.Do(f.ctx, "config", "resetstat").Err())
		start := time.Now()
		f.awaitTime(start.Add(time.Second))
		polls, _ := strconv.Atoi(regexp.MustCompile(`time:calls=(\d+)`).FindStringSubmatch(f.redis.Info(f.ctx, "commandstats").Val())[1])
		return float64(f.commandsRun()-polls) < 300*time.Since(start).Seconds()
	})

	// The sweep would take 40 s to come by.
	start := time.Now()
	f.must(f.withDatabase("").through(f.redis).Buy(f.ctx, sale.Request{Sale: "idle150", Buyer: "u", Quantity: 1}))
	f.await("the order", func() bool { return recorded.size() == 1 })
	require.Less(t, time.Since(start), 20*time.Second, "work wakes the workers")
}

func TestWorkerStoresAnExpiryWithNobodyAsking(t *testing.T) {
	f, _ := newStored(t, sale.Spec{Stock: 1, Hold: 50 * time.Millisecond})
	f.work()
	f.buy("u", 1, "")
	f.await("the expiry", func() bool { return f.count("SELECT count(*) FROM holdfast_orders WHERE state = 'expired'") == 1 })
}

func TestConsumerWithoutTheDatabaseGetsWhatIsStoredAndNoMore(t *testing.T) {
	f, _ := newStored(t, sale.Spec{Stock: 2})
	f.buy("stored", 1, "")
	bare, recorded := f.withDatabase("").through(f.redis), newTable()
	bare.consume("g", recorded.record, sale.TakeOverAfter(time.Millisecond))
	bare.awaitDrained("g")
	require.Equal(t, 1, recorded.size())

	bare.through(f.redis, sale.TrustRedis()).buy("unstored", 1, "")
	f.await("the consumer's read", func() bool { return f.redis.XPending(f.ctx, f.key(0, "events"), "g").Val().Count > 0 })
	f.awaitTime(time.Now().Add(100 * time.Millisecond))
	require.Equal(t, 1, recorded.size())
	f.work()
	f.await("the order", func() bool { return recorded.size() == 2 })
}

func TestShopWithoutTheDatabaseWaitsForAWorker(t *testing.T) {
	f, server := newStored(t, sale.Spec{Stock: 30, Hold: time.Hour})
	_, err := f.withDatabase("").through(f.redis, sale.Patience(0)).try("first", 1, "k")
	require.ErrorAs(t, err, new(*sale.UncertainError))
	require.ErrorContains(t, err, "no worker")

	stop := f.work()
	bare := f.withDatabase("").through(f.redis)
	order := bare.buyMany(20)[0]
	require.EqualValues(t, 21, f.count("SELECT count(*) FROM holdfast_orders"))

	stop()
	server.RestartEmpty()
	status, err := bare.Status(f.ctx, "phone")
	require.NoError(t, err)
	require.Equal(t, sale.Recovering, status.Phase)
	require.ErrorIs(t, bare.Ready(f.ctx), sale.ErrRecovering)
	f.work()
	bare.must(bare.Confirm(f.ctx, order.ID))
	require.NoError(t, bare.Ready(f.ctx))
	f.audited(9, 20, 1)
}

// It makes no difference whether the sale or the database came first.
func TestSaleThatIsGivenADatabaseKeepsItsOrders(t *testing.T) {
	bySegments(t, func(t *testing.T, segments int) {
		bare := newFixture(t, sale.Spec{Stock: 50, PerBuyer: 1, Segments: segments})
		orders := bare.buyMany(30)
		require.NoError(t, bare.Restock(bare.ctx, "phone", 5, "lorry"))
		require.False(t, bare.status().Database)
		f := bare.withDatabase(testserver.SQLite(t)).through(bare.redis)
		f.work()
		require.EqualValues(t, 25, bare.winners("u", 40))
		f.await("the database", func() bool { return bare.status().Database })
		f.audited(0, 0, 55)
		require.NoError(t, f.redis.FlushAll(f.ctx).Err())
		f.refuse(orders[0].Buyer, 1, sale.ErrLimit)
	})
}

// Guard may come late, as it does when Work is started in a goroutine.
func TestFirstYesAfterGuardHasAllEarlierOrdersInTheDatabase(t *testing.T) {
	bare := newFixture(t, sale.Spec{Stock: 3})
	other := bare.through(bare.redis)
	bare.buy("before", 1, "")
	other.buy("elsewhere", 1, "")
	f := bare.withDatabase(testserver.SQLite(t))
	f.Guard(f.store)
	require.NoError(t, f.store.Prepare(f.ctx))
	f.buy("after", 1, "")
	require.EqualValues(t, 3, f.count("SELECT count(*) FROM holdfast_orders"))
	require.True(t, other.status().Database)
}

func TestSaleThatWasCreatedInThePlaceOfALostOneGivesWay(t *testing.T) {
	spec := sale.Spec{ID: "phone", Stock: 1}
	f, server := newStored(t, spec)
	f.buy("u", 1, "")
	server.RestartEmpty()
	bare := f.withDatabase("").through(f.redis)
	require.NoError(t, bare.Create(f.ctx, spec))
	stray := bare.buy("v", 1, "")
	f.refuse("w", 1, sale.ErrSoldOut)
	f.audited(0, 0, 1)
	require.Equal(t, sale.Refunded, f.must(f.Refund(f.ctx, stray.ID)).State, "its orders are kept, to be settled")
	f.audited(0, 0, 1)
}

func TestRestartHaltsASaleWithoutADatabase(t *testing.T) {
	bySegments(t, func(t *testing.T, segments int) {
		t.Parallel()
		server := testserver.Redis(t)
		f := fixtureOn(t, server.Client(), sale.Spec{Stock: 10, Segments: segments, Hold: time.Hour})
		expired := f.buy("late", 1, "")
		f.age(time.Hour)
		server.Snapshot()
		f.buyMany(10)
		server.Restart()
		f.through(f.redis).refuse("u", 1, sale.ErrHalted)
		require.Equal(t, sale.Halted, f.status().Phase)
		f.refuse("v", 1, sale.ErrHalted)
		_, err := f.Confirm(f.ctx, expired.ID)
		require.ErrorIs(t, err, sale.ErrExpired, "units that look free may have been sold")
		require.NoError(t, f.Resume(f.ctx, "phone"))
		f.buy("u", 1, "")
	})
}

func TestWithoutADatabaseNothingIsReportedThatTheReplicaLacks(t *testing.T) {
	t.Parallel()
	group := testserver.Replicated(t, 1)
	replica := group.Replicas[0]
	f := fixtureOn(t, group.Primary.Client(), sale.Spec{Stock: 20, Hold: time.Hour})
	kept := f.buy("kept", 1, "k")
	hasty := f.through(f.redis, sale.Patience(0))
	f.await("the replica", func() bool { _, err := hasty.Order(f.ctx, kept.ID); return err == nil })

	replica.Freeze()
	_, err := hasty.try("unsure", 1, "k")
	require.ErrorAs(t, err, new(*sale.UncertainError))
	recorded := newTable()
	stop := hasty.consume("g", recorded.record, sale.OnlySales("phone"))
	for range 2 {
		together(5, func(i int) {
			_, err := hasty.try(fmt.Sprint(i), 1, "k")
			require.ErrorIs(t, err, sale.ErrUnavailable)
		})
	}
	_, err = hasty.Confirm(f.ctx, kept.ID)
	require.ErrorIs(t, err, sale.ErrUnavailable)
	require.EqualValues(t, 18, hasty.status().Available, "no more stock is taken once a yes has failed")
	stop()
	require.Zero(t, recorded.size())

	replica.Thaw()
	require.True(t, f.buy("unsure", 1, "k").Replayed)
	group.Primary.Kill()
	group.Promote(replica)
	promoted := f.through(replica.Client(), sale.Replicas(0))
	require.Equal(t, kept.ID, promoted.buy("kept", 1, "k").ID)
	require.EqualValues(t, 18, promoted.winners("u", 30), "a promotion loses nothing, and halts nothing")
}
