package engine_test

import (
	"fmt"
	"net/url"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-lock/holdfast/integration/faultproxy"
	"github.com/holdfast-lock/holdfast/integration/testserver"
	"github.com/holdfast-lock/holdfast/sale"
)

// throughSQLProxy returns a shop whose PostgreSQL traffic can be trapped.
func (f *fixture) throughSQLProxy(database string, options ...sale.Option) (*fixture, *faultproxy.Proxy) {
	address, err := url.Parse(database)
	require.NoError(f.t, err)
	proxy := faultproxy.Start(f.t, address.Host)
	address.Host, address.RawQuery = proxy.Addr, "sslmode=disable"
	proxied := f.withDatabase(address.String()).through(f.redis, options...)
	require.NoError(f.t, proxied.store.Prepare(f.ctx))
	return proxied, proxy
}

func TestBatchFromBeforeARestartIsNotCommittedAfterIt(t *testing.T) {
	t.Parallel()
	server, database := testserver.Redis(t), testserver.SharedPostgres(t).NewDatabase(t)
	f := storedOn(t, server.Client(), database, sale.Spec{Stock: 1})
	server.Snapshot()
	slow, proxy := f.throughSQLProxy(database, sale.Patience(0))
	commit := proxy.StrandRequest("WITH moved")
	_, err := slow.try("slow", 1, "k")
	require.ErrorAs(t, err, new(*sale.UncertainError))

	server.Restart()
	_, err = f.OrderByKey(f.ctx, "phone", "slow", "k")
	require.ErrorIs(t, err, sale.ErrUnknownOrder)
	commit.Release()
	<-commit.Done()
	f.buy("other", 1, "")
	f.audited(0, 0, 1)
}

func TestNoStockIsTakenWhileTheDatabaseIsDown(t *testing.T) {
	t.Parallel()
	database := testserver.SharedPostgres(t).NewDatabase(t)
	f := storedOn(t, testserver.Redis(t).Client(), database, sale.Spec{Stock: 100, PerBuyer: 1})
	f.buy("early", 1, "k")
	hasty, proxy := f.throughSQLProxy(database, sale.Patience(0))
	require.NoError(t, hasty.Ready(f.ctx))
	proxy.Refuse()
	hasty.refuse("early", 1, sale.ErrLimit) // a refusal does not wait for the database
	for i := range 10 {
		hasty.refuse(fmt.Sprint(i), 1, sale.ErrUnavailable)
	}
	require.GreaterOrEqual(t, hasty.status().Available, int64(98), "only the batch that found out took a unit")
	require.ErrorIs(t, hasty.Ready(f.ctx), sale.ErrUnavailable)

	proxy.Heal()
	f.await("readiness", func() bool { return hasty.Ready(f.ctx) == nil })
	hasty.buy("new", 1, "")
}

// Each process would otherwise take a batch of stock before it found out for itself.
func TestNoStockIsTakenByAShopThatHasNotSeenTheDatabaseFail(t *testing.T) {
	t.Parallel()
	database := testserver.SharedPostgres(t).NewDatabase(t)
	f := storedOn(t, testserver.Redis(t).Client(), database, sale.Spec{Stock: 100})
	first, firstProxy := f.throughSQLProxy(database, sale.Patience(0))
	second, secondProxy := f.throughSQLProxy(database, sale.Patience(0))
	first.buy("a", 1, "")
	second.buy("b", 1, "")
	firstProxy.Refuse()
	secondProxy.Refuse()
	first.refuse("c", 1, sale.ErrUnavailable)
	f.awaitTime(f.redis.Time(f.ctx).Val().Add(time.Second))

	second.refuse("d", 1, sale.ErrUnavailable)
	require.EqualValues(t, 97, f.status().Available)
}

func TestSaleGoesOnWithoutTheDatabaseIfRedisCanBeTrusted(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		args    []string
		options []sale.Option
	}{
		"by choice": {options: []sale.Option{sale.TrustRedis()}},
		"on disk":   {args: []string{"--appendonly", "yes", "--appendfsync", "always"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			database := testserver.SharedPostgres(t).NewDatabase(t)
			f := storedOn(t, testserver.Redis(t, c.args...).Client(), database, sale.Spec{Stock: 20})
			cutOff, proxy := f.throughSQLProxy(database, c.options...)
			proxy.Refuse()
			cutOff.buyMany(20)
			require.Zero(t, f.count("SELECT count(*) FROM holdfast_orders"))
			f.work()
			f.await("the orders", func() bool { return f.count("SELECT count(*) FROM holdfast_orders") == 20 })
		})
	}
}

func TestHungReplicaDoesNotStopASaleWithADatabase(t *testing.T) {
	t.Parallel()
	group := testserver.Replicated(t, 1)
	f := storedOn(t, group.Primary.Client(), testserver.SQLite(t), sale.Spec{Stock: 100})
	group.Replicas[0].Freeze()
	require.EqualValues(t, 100, f.winners("u", 150))
}
