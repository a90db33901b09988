package engine_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-lock/holdfast/integration/faultproxy"
	"github.com/holdfast-lock/holdfast/integration/testserver"
	"github.com/holdfast-lock/holdfast/internal/redis/redisio"
	"github.com/holdfast-lock/holdfast/sale"
)

// behindProxy returns a shop whose traffic can be trapped. Its scripts are loaded.
func (f *fixture) behindProxy(options ...sale.Option) (*fixture, *faultproxy.Proxy) {
	for _, name := range trappedScripts {
		require.NoError(f.t, f.redis.ScriptLoad(f.ctx, f.luaSource(name)).Err())
	}
	proxy := faultproxy.Start(f.t, f.redis.(*redis.Client).Options().Addr)
	proxied := f.through(testserver.RedisClient(f.t, &redis.Options{Addr: proxy.Addr, ReadTimeout: time.Minute}), options...)
	_, err := proxied.OrdersOf(f.ctx, "phone", "nobody") // the first call checks the server
	require.NoError(f.t, err)
	proxied.status()
	return proxied, proxy
}

// trappedScripts are those at which tests aim a fault.
var trappedScripts = []string{"buy", "move", "summary", "credit", "remove", "settings"}

// luaSource joins a script's files as the shop does.
func (f *fixture) luaSource(name string) string {
	var sources []string
	var add func(name string)
	add = func(name string) {
		source, err := os.ReadFile("../../../sale/lua/" + name + ".lua")
		require.NoError(f.t, err)
		if slices.Contains(sources, string(source)) {
			return
		}
		for _, imported := range regexp.MustCompile(`-- From (\w+)\.lua:`).FindAllSubmatch(source, -1) {
			add(string(imported[1]))
		}
		sources = append(sources, string(source))
	}
	add(name)
	return strings.Join(sources, "\n")
}

func (f *fixture) scriptHash(name string) string { return redis.NewScript(f.luaSource(name)).Hash() }

// buyerIn returns a buyer who belongs to the first or the second of two segments.
func buyerIn(segment int) string { return []string{"a", "b"}[segment] }

func TestLostReplyDeductsOnce(t *testing.T) {
	f := newFixture(t, sale.Spec{Stock: 2})
	patient, proxy := f.behindProxy()
	trap := proxy.DropReply("alice")
	require.False(t, patient.buy("alice", 1, "k").Replayed, "the call that made the order is no replay")
	<-trap.Done()

	hasty, proxy := f.behindProxy(sale.Patience(0))
	proxy.DropReply("bob")
	_, err := hasty.try("bob", 1, "")
	require.ErrorIs(t, err, sale.ErrUnavailable)
	uncertain, ok := errors.AsType[*sale.UncertainError](err)
	require.True(t, ok)
	f.refuse("carol", 1, sale.ErrSoldOut)
	require.True(t, f.buy("bob", 1, uncertain.Key).Replayed)
	f.balances(0, 0, 2)
}

func TestLateCopyOfARefusedPurchaseBuysNothing(t *testing.T) {
	f := newFixture(t, sale.Spec{Stock: 1})
	first := f.buy("first", 1, "")
	proxied, proxy := f.behindProxy()
	trap := proxy.StrandRequest("late")
	ctx, cancel := context.WithTimeout(f.ctx, time.Minute)
	defer cancel()
	_, err := proxied.Buy(ctx, sale.Request{Sale: "phone", Buyer: "late", Quantity: 1, Key: "k"})
	require.ErrorIs(t, err, sale.ErrSoldOut)
	_, err = f.Refund(f.ctx, first.ID)
	require.NoError(t, err)
	trap.Release()
	<-trap.Done()
	f.balances(1, 0, 0)

	f.buy("late", 1, "k") // a refusal does not use up the key
	f.balances(0, 0, 1)
}

// strand leaves a purchase of the buyer "a" in the network, from a call that has given up.
func (f *fixture) strand() (land func()) {
	doomed, proxy := f.behindProxy(sale.Patience(0))
	trap := proxy.StrandRequest("stranded")
	_, err := doomed.Buy(f.ctx, sale.Request{Sale: "phone", Buyer: buyerIn(0), Quantity: 1, Key: "k", Meta: "stranded"})
	require.ErrorAs(f.t, err, new(*sale.UncertainError))
	return func() {
		trap.Release()
		<-trap.Done()
	}
}

func TestRefusalAlsoStopsTheCopyOfAnEarlierCall(t *testing.T) {
	refund := func(f *fixture, order sale.Order) func() {
		return func() {
			_, err := f.Refund(f.ctx, order.ID)
			require.NoError(f.t, err)
		}
	}
	// Each case makes the sale refuse, and returns what makes it sell again.
	for name, c := range map[string]struct {
		spec    sale.Spec
		refusal error
		shut    func(f *fixture) (open func())
	}{
		"return": {sale.Spec{Stock: 1}, sale.ErrSoldOut, func(f *fixture) func() { return refund(f, f.buy("first", 1, "")) }},
		"limit":  {sale.Spec{Stock: 2, PerBuyer: 1}, sale.ErrLimit, func(f *fixture) func() { return refund(f, f.buy(buyerIn(0), 1, "")) }},
		"restock": {sale.Spec{}, sale.ErrSoldOut, func(f *fixture) func() {
			return func() { require.NoError(f.t, f.Restock(f.ctx, "phone", 1, "lorry")) }
		}},
		"resume": {sale.Spec{Stock: 1}, sale.ErrPaused, func(f *fixture) func() {
			require.NoError(f.t, f.Pause(f.ctx, "phone"))
			return func() { require.NoError(f.t, f.Resume(f.ctx, "phone")) }
		}},
		"opening": {sale.Spec{Stock: 1, Opens: time.Now().Add(time.Hour)}, sale.ErrNotOpen, func(f *fixture) func() {
			return func() { require.NoError(f.t, f.redis.HSet(f.ctx, f.key(0, "state"), "opens", 1).Err()) }
		}},
		"edit": {sale.Spec{Stock: 2, PerBuyer: 1}, sale.ErrLimit, func(f *fixture) func() {
			f.buy(buyerIn(0), 1, "")
			return func() { require.NoError(f.t, f.Edit(f.ctx, "phone", sale.Edit{PerBuyer: new(int64(2))})) }
		}},
		"transfer": {sale.Spec{Stock: 8, Segments: 2}, sale.ErrSoldOut, func(f *fixture) func() {
			giveBack := refund(f, f.buy(buyerIn(1), 8, ""))
			return func() {
				giveBack()
				f.through(f.redis).buy(buyerIn(0), 1, "") // brings half of the units over
			}
		}},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, c.spec)
			open := c.shut(f)
			land := f.strand()
			_, err := f.try(buyerIn(0), 1, "k")
			require.ErrorIs(t, err, c.refusal)
			open()
			before := f.status()
			land()
			f.balances(before.Available, 0, before.Sold)
			require.False(t, f.buy(buyerIn(0), 1, "k").Replayed, "a refusal does not use up the key")
		})
	}
}

// churn refuses a purchase and then changes the terms, which starts a new round.
func (f *fixture) churn() {
	require.NoError(f.t, f.Pause(f.ctx, "phone"))
	f.refuse("other", 1, sale.ErrPaused)
	require.NoError(f.t, f.Resume(f.ctx, "phone"))
}

// Each send of the purchase is overtaken by a new round, as happens to a distant buyer.
func TestPurchaseThatIsAlwaysOvertakenWinsUnlessItsKeyIsRefused(t *testing.T) {
	f := newFixture(t, sale.Spec{Stock: 2})
	for _, refused := range []bool{false, true} {
		slow, proxy := f.behindProxy(sale.Patience(0))
		buyer := fmt.Sprint("slow", refused)
		f.churn()
		first := proxy.DelayRequest(buyer)
		bought := make(chan error, 1)
		go func() {
			_, err := slow.try(buyer, 1, "k")
			bought <- err
		}()
		<-first.Sprung()
		second := proxy.StrandRequest(buyer)
		first.Release()
		require.ErrorAs(t, <-bought, new(*sale.UncertainError))
		f.churn()
		if refused {
			require.NoError(t, f.Pause(f.ctx, "phone"))
			_, err := f.try(buyer, 1, "k")
			require.ErrorIs(t, err, sale.ErrPaused)
			require.NoError(t, f.Resume(f.ctx, "phone"))
		}
		second.Release()
		<-second.Done()
		f.balances(1, 0, 1)
	}
}

func TestCallReturnsWhenItsContextEnds(t *testing.T) {
	f := newFixture(t, sale.Spec{Stock: 1})
	proxied, proxy := f.behindProxy()
	trap := proxy.DelayRequest("alice")
	ctx, cancel := context.WithCancel(f.ctx)
	go func() {
		<-trap.Sprung()
		cancel()
	}()
	_, err := proxied.Buy(ctx, sale.Request{Sale: "phone", Buyer: "alice", Quantity: 1})
	require.ErrorIs(t, err, context.Canceled)
	require.ErrorAs(t, err, new(*sale.UncertainError))
	trap.Release()
}

func TestInterruptedTransferIsFinishedOnce(t *testing.T) {
	f := newFixture(t, sale.Spec{Stock: 1, Segments: 2})
	doomed, proxy := f.behindProxy(sale.Patience(0))
	credit := proxy.StrandRequest(f.scriptHash("credit"))
	_, err := doomed.try(buyerIn(1), 1, "k")
	require.ErrorIs(t, err, sale.ErrUnavailable)
	f.balances(1, 0, 0) // in transit

	require.Equal(t, 0, segmentOf(f.buy(buyerIn(0), 1, "k")))
	credit.Release()
	<-credit.Done()
	f.refuse(buyerIn(1), 1, sale.ErrSoldOut)
	f.balances(0, 0, 1)
}

func TestUnitThatReturnsBehindTheCountIsNotSoldOut(t *testing.T) {
	f := newFixture(t, sale.Spec{Stock: 2, Segments: 2})
	orders := []sale.Order{f.buy(buyerIn(0), 1, ""), f.buy(buyerIn(1), 1, "")}
	proxied, proxy := f.behindProxy()
	// The count's reply says that nothing is free, and is out of date when it arrives.
	count := proxy.DelayFromServer("more_due")
	bought := make(chan error)
	go func() {
		_, err := proxied.try(buyerIn(0), 1, "")
		bought <- err
	}()
	<-count.Sprung()
	_, err := f.Refund(f.ctx, orders[1].ID)
	require.NoError(t, err)
	count.Release()
	require.NoError(t, <-bought)
	f.balances(0, 0, 2)
}

func TestRetryIsNotRefusedForTheUnitThatItsTwinTook(t *testing.T) {
	f := newFixture(t, sale.Spec{Stock: 1, Segments: 2})
	proxied, proxy := f.behindProxy()
	count := proxy.DelayRequest(f.scriptHash("summary"))
	retried := make(chan error)
	go func() {
		_, err := proxied.try(buyerIn(1), 1, "k")
		retried <- err
	}()
	<-count.Sprung()
	f.buy(buyerIn(1), 1, "k")
	count.Release()
	require.NoError(t, <-retried)
	f.balances(0, 0, 1)
}

func TestLostCatalogIsWrittenAgain(t *testing.T) {
	f, recorded := newFixture(t, sale.Spec{Stock: 1}), newTable()
	f.buy("u", 1, "")
	require.EqualValues(t, 1, f.redis.Del(f.ctx, f.prefix+"\xffsales").Val())
	f.consume("g", recorded.record)
	f.awaitDrained("g")
	f.requireRecorded(recorded)
}

func TestWorkersDrainAFullServer(t *testing.T) {
	f, recorded := newFixture(t, sale.Spec{Stock: 1, Hold: 50 * time.Millisecond}), newTable()
	stop := f.consume("g", recorded.record)
	f.awaitDrained("g")
	stop()
	order := f.buy("u", 1, "")
	require.NoError(t, f.redis.ConfigSet(f.ctx, "maxmemory", "1").Err())
	f.awaitTime(order.Expires)
	f.consume("g", recorded.record, sale.TakeOverAfter(time.Second))
	f.await("the order", func() bool { return recorded.size() == 1 })
}

func TestInterruptedCreateAndDeleteAreFinishedByARepeat(t *testing.T) {
	f := newFixture(t, sale.Spec{})
	doomed, proxy := f.behindProxy(sale.Patience(0))
	spec := sale.Spec{ID: "case", Stock: 10, Segments: 3}
	proxy.Reset("SADD")
	require.ErrorIs(t, doomed.Create(f.ctx, spec), sale.ErrUnavailable)
	require.NoError(t, f.Create(f.ctx, spec))
	_, err := f.Buy(f.ctx, sale.Request{Sale: "case", Buyer: "u", Quantity: 10})
	require.NoError(t, err)

	proxy.DropReply(f.scriptHash("remove"))
	require.ErrorIs(t, doomed.Discard(f.ctx, "case"), sale.ErrUnavailable)
	require.ErrorIs(t, f.Delete(f.ctx, "case"), sale.ErrUnknownSale)
	require.Empty(t, f.redis.Keys(f.ctx, "*case*").Val())
}

func TestFullServerChangesNothing(t *testing.T) {
	f := newFixture(t, sale.Spec{Stock: 10, PerBuyer: 1, Hold: time.Hour})
	order := f.buy("early", 1, "k")
	require.NoError(t, f.redis.ConfigSet(f.ctx, "maxmemory", "1").Err())
	hasty := f.through(f.redis, sale.Patience(0))
	hasty.refuse("late", 1, sale.ErrUnavailable)
	_, err := hasty.Cancel(f.ctx, order.ID)
	require.ErrorIs(t, err, sale.ErrUnavailable)
	require.NoError(t, f.redis.ConfigSet(f.ctx, "maxmemory", "0").Err())
	f.balances(9, 1, 0)
}

func TestAsManyBuyersAsUnitsAllWinOnACluster(t *testing.T) {
	t.Parallel()
	cluster := testserver.Cluster(t, 3, 0)
	f := fixtureOn(t, cluster.Client(), sale.Spec{Stock: 2000, PerBuyer: 1, Segments: 10})
	var keys []string
	for _, shard := range cluster.Shards {
		keys = shard.Primary.Admin.Keys(f.ctx, "*:state").Val()
		require.GreaterOrEqual(t, len(keys), 2, "the segments are spread")
	}
	recorded := newTable()
	f.consume("g", recorded.record)
	f.buyMany(500)
	migration := cluster.BeginMigration(redisio.Slot(keys[0]), cluster.Shards[0])
	f.buyMany(500)
	migration.Finish()
	f.buyMany(1000)
	f.refuse("late", 1, sale.ErrSoldOut)
	f.balances(0, 0, 2000)
	f.awaitDrained("g")
	f.requireRecorded(recorded)
}

func TestNewProcessDrainsAndDeletesASaleOnAFullServer(t *testing.T) {
	f, recorded := newFixture(t, sale.Spec{Stock: 1, Hold: 50 * time.Millisecond}), newTable()
	order := f.buy("u", 1, "")
	require.NoError(t, f.redis.ConfigSet(f.ctx, "maxmemory", "1").Err())
	f.awaitTime(order.Expires)
	fresh := f.through(f.redis, sale.Patience(0))
	fresh.balances(1, 0, 0)
	fresh.refuse("late", 1, sale.ErrUnavailable)
	fresh.consume("g", recorded.record)
	fresh.awaitDrained("g")
	fresh.requireRecorded(recorded)
	require.NoError(t, fresh.Delete(f.ctx, "phone"))
}

func TestChangeThatIsCutShortIsNoRefusal(t *testing.T) {
	f := newFixture(t, sale.Spec{Stock: 1, Hold: time.Hour})
	order := f.buy("u", 1, "")
	for marker, change := range map[string]func(context.Context, *fixture) error{
		"confirm": func(ctx context.Context, f *fixture) error { _, err := f.Confirm(ctx, order.ID); return err },
		"lorry":   func(ctx context.Context, f *fixture) error { return f.Restock(ctx, "phone", 1, "lorry") },
	} {
		proxied, proxy := f.behindProxy()
		trap := proxy.DelayRequest(marker)
		ctx, cancel := context.WithCancel(f.ctx)
		go func() {
			<-trap.Sprung()
			cancel()
		}()
		err := change(ctx, proxied)
		trap.Release()
		require.ErrorIs(t, err, context.Canceled)
		require.ErrorIs(t, err, sale.ErrUnavailable, marker)
	}
}
