package engine_test

import (
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-lock/holdfast/integration/testserver"
	"github.com/holdfast-lock/holdfast/sale"
)

func TestCreateNeverAddsStock(t *testing.T) {
	bySegments(t, func(t *testing.T, segments int) {
		f := newFixture(t, sale.Spec{Stock: 10, Segments: segments, Hold: time.Hour})
		spec := sale.Spec{ID: "case", Stock: 7, Segments: segments, Opens: time.Now().In(time.FixedZone("", 3600))}
		together(20, func(int) { assert.NoError(t, f.Create(f.ctx, spec)) })
		orders := f.buyMany(10)
		other := f.through(f.redis)
		require.NoError(t, other.Create(f.ctx, f.status().Spec))
		err := other.Create(f.ctx, sale.Spec{ID: "phone", Stock: 20, Segments: segments, Hold: time.Hour})
		require.ErrorIs(t, err, sale.ErrExists)
		require.ErrorContains(t, err, "stock 10, not 20")
		other.refuse("late", 1, sale.ErrSoldOut)

		_, err = f.Cancel(f.ctx, orders[0].ID)
		require.NoError(t, err)
		time.Sleep(100 * time.Millisecond) // the promise: no later than this, every shop knows
		var winners atomic.Int64
		together(50, func(i int) {
			if _, err := other.try(fmt.Sprint("late", i), 1, ""); err == nil {
				winners.Add(1)
			}
		})
		require.EqualValues(t, 1, winners.Load())
		f.balances(0, 10, 0)
		ledger, err := f.Ledger(f.ctx, "case")
		require.NoError(t, err)
		require.Empty(t, ledger.Faults)
		require.EqualValues(t, 7, ledger.Status.Available)
	})
}

func TestRestockCountsOncePerKey(t *testing.T) {
	bySegments(t, func(t *testing.T, segments int) {
		f := newFixture(t, sale.Spec{Segments: segments})
		f.refuse("u", 1, sale.ErrSoldOut)
		together(10, func(int) { assert.NoError(t, f.Restock(f.ctx, "phone", 30, "lorry")) })
		require.ErrorIs(t, f.Restock(f.ctx, "phone", 31, "lorry"), sale.ErrKeyReused)
		f.buyMany(30)
		f.balances(0, 0, 30)
	})
}

func TestPauseResumeEnd(t *testing.T) {
	bySegments(t, func(t *testing.T, segments int) {
		f := newFixture(t, sale.Spec{Stock: 5, Segments: segments, Hold: time.Hour})
		require.NoError(t, f.Pause(f.ctx, "phone"))
		require.NoError(t, f.Pause(f.ctx, "phone"))
		f.refuse("u", 1, sale.ErrPaused)
		require.Equal(t, sale.Paused, f.status().Phase)
		require.NoError(t, f.Resume(f.ctx, "phone"))
		order := f.buy("u", 1, "")
		require.NoError(t, f.End(f.ctx, "phone"))
		require.NoError(t, f.End(f.ctx, "phone"))
		require.ErrorIs(t, f.Resume(f.ctx, "phone"), sale.ErrEnded)
		f.refuse("v", 1, sale.ErrNotOpen)
		_, err := f.Confirm(f.ctx, order.ID)
		require.NoError(t, err)
		f.balances(4, 0, 1)
	})
}

func TestDeleteLosesNoOrderAndLeavesNoKey(t *testing.T) {
	bySegments(t, func(t *testing.T, segments int) {
		f := newFixture(t, sale.Spec{Stock: 5, Segments: segments})
		f.buy("u", 1, "")
		require.ErrorIs(t, f.Delete(f.ctx, "phone"), sale.ErrUnsettled)
		f.buy("v", 1, "")
		f.consume("g", newTable().record)
		f.awaitDrained("g")
		require.NoError(t, f.Delete(f.ctx, "phone"))
		require.Empty(t, f.redis.Keys(f.ctx, "*").Val())
		require.ErrorIs(t, f.Delete(f.ctx, "phone"), sale.ErrUnknownSale)
		f.refuse("w", 1, sale.ErrUnknownSale)
	})
}

func TestLostKeyStopsTheSale(t *testing.T) {
	f := newFixture(t, sale.Spec{})
	for _, name := range []string{"orders", "buyers", "holds", "events", "marks", "state"} {
		require.NoError(t, f.Discard(f.ctx, "phone"))
		spec := sale.Spec{ID: "phone", Stock: 5, PerBuyer: 1}
		require.NoError(t, f.Create(f.ctx, spec))
		f.buy("u", 1, "k")
		require.NoError(t, f.redis.Del(f.ctx, f.key(0, name)).Err())
		f.refuse("u", 1, sale.ErrDamaged)
		require.ErrorIs(t, f.Create(f.ctx, spec), sale.ErrDamaged)
		require.ErrorIs(t, f.Delete(f.ctx, "phone"), sale.ErrDamaged)
	}
}

func TestLedgerFindsTampering(t *testing.T) {
	f := newFixture(t, sale.Spec{})
	for fault, command := range map[string][]any{
		"the total is 5, but 5 units are available": {"HINCRBY", "state", "available", 1},
		"its orders add up to":                      {"HINCRBY", "state", "held", 1},
		"received 1 units more":                     {"HSET", "state", "received:0", 1},
		`for "u", but the orders say 1 units`:       {"HSET", "buyers", "u", 2},
		"the holds of segment 0 lack":               {"ZREMRANGEBYRANK", "holds", 0, 0},
		"unreadable order":                          {"HSET", "orders", "a", "b"},
	} {
		require.NoError(t, f.Discard(f.ctx, "phone"))
		require.NoError(t, f.Create(f.ctx, sale.Spec{ID: "phone", Stock: 5, PerBuyer: 1, Hold: time.Hour}))
		f.buy("u", 1, "")
		command[1] = f.key(0, command[1].(string))
		require.NoError(t, f.redis.Do(f.ctx, command...).Err())
		ledger, err := f.Ledger(f.ctx, "phone")
		require.NoError(t, err)
		require.Contains(t, fmt.Sprint(ledger.Faults), fault)
	}
}

func TestEditsTakeEffectAndNeverOversell(t *testing.T) {
	bySegments(t, func(t *testing.T, segments int) {
		spec := sale.Spec{ID: "phone", Stock: 10, Segments: segments}
		f := newFixture(t, spec)
		f.buy("u", 3, "")
		require.NoError(t, f.Edit(f.ctx, "phone", sale.Edit{PerBuyer: new(int64(2)), Hold: new(time.Hour)}))
		f.refuse("u", 1, sale.ErrLimit)
		require.Equal(t, sale.Held, f.buy("v", 2, "").State)
		require.ErrorIs(t, f.Edit(f.ctx, "phone", sale.Edit{Hold: new(-time.Hour)}), sale.ErrInvalid)
		require.NoError(t, f.Create(f.ctx, spec), "as a service does each time that it starts")

		require.ErrorIs(t, f.AdjustStock(f.ctx, "phone", sale.Restock{Key: "flood", Units: -6}), sale.ErrNotEnough)
		together(5, func(int) { assert.NoError(t, f.AdjustStock(f.ctx, "phone", sale.Restock{Key: "flood", Units: -4})) })
		f.balances(1, 2, 3)
		require.NoError(t, f.End(f.ctx, "phone"))
		require.ErrorIs(t, f.Edit(f.ctx, "phone", sale.Edit{PerBuyer: new(int64(3))}), sale.ErrEnded)
	})
}

func TestStockThatIsTakenAwayInACrowdIsNotAlsoSold(t *testing.T) {
	bySegments(t, func(t *testing.T, segments int) {
		f := newFixture(t, sale.Spec{Stock: 200, Segments: segments})
		var sold, taken atomic.Int64
		together(400, func(i int) {
			if i%10 == 0 && f.AdjustStock(f.ctx, "phone", sale.Restock{Key: fmt.Sprint(i), Units: -1}) == nil {
				taken.Add(1)
			} else if _, err := f.try(fmt.Sprint(i), 1, ""); err == nil {
				sold.Add(1)
			}
		})
		require.EqualValues(t, 200, sold.Load()+taken.Load())
		f.balances(0, 0, sold.Load())
	})
}

func TestLateCopyOfARefusedWithdrawalTakesNothing(t *testing.T) {
	f := newFixture(t, sale.Spec{Stock: 1})
	order := f.buy("u", 1, "")
	require.NoError(t, f.Restock(f.ctx, "phone", 1, "so that Redis has the script"))
	proxied, proxy := f.behindProxy()
	trap := proxy.StrandRequest("+flood")
	require.ErrorIs(t, proxied.AdjustStock(f.ctx, "phone", sale.Restock{Key: "flood", Units: -2}), sale.ErrNotEnough)
	f.must(f.Refund(f.ctx, order.ID))
	trap.Release()
	<-trap.Done()
	f.balances(2, 0, 0)
}

// Each change lands after Delete's first check, and before its seal.
func TestChangeThatSlipsIntoADeleteIsKept(t *testing.T) {
	bySegments(t, func(t *testing.T, segments int) {
		f, _ := newStored(t, sale.Spec{Stock: 5, Hold: time.Hour, Segments: segments})
		paid := f.must(f.Confirm(f.ctx, f.buy("u", 1, "").ID))
		deleteAround := func(change func()) error {
			deleting, proxy := f.behindProxy()
			seal, deleted := proxy.DelayRequest(f.scriptHash("settings")), make(chan error)
			go func() { deleted <- deleting.Delete(f.ctx, "phone") }()
			<-seal.Sprung()
			change()
			seal.Release()
			return <-deleted
		}
		var held sale.Order
		require.ErrorIs(t, deleteAround(func() { held = f.buy("v", 1, "") }), sale.ErrUnsettled)
		// A call would wait for a seal that was left behind to lapse, so the keys are read instead.
		for segment := range segments {
			require.EqualValues(t, sale.StageOpen, f.redis.HGet(f.ctx, f.key(segment, "state"), "stage").Val())
		}
		require.Equal(t, sale.Open, f.status().Phase)
		f.must(f.Cancel(f.ctx, held.ID))
		f.must(f.Cancel(f.ctx, f.buy("w", 1, "").ID))

		trusting := f.through(f.redis, sale.TrustRedis()) // it leaves its refund unstored
		require.NoError(t, deleteAround(func() { f.must(trusting.Refund(f.ctx, paid.ID)) }))
		require.Empty(t, f.redis.Keys(f.ctx, "*phone*").Val())
		require.Equal(t, sale.Refunded, f.must(f.Order(f.ctx, paid.ID)).State)
	})
}

func TestSealOfADeadProcessLapses(t *testing.T) {
	f := newFixture(t, sale.Spec{Stock: 5})
	doomed, proxy := f.behindProxy(sale.Patience(0))
	seal, deleted := proxy.DelayRequest(f.scriptHash("settings")), make(chan error)
	go func() { deleted <- doomed.Delete(f.ctx, "phone") }()
	<-seal.Sprung()
	next := proxy.DelayRequest(f.scriptHash("summary"))
	seal.Release()
	<-next.Sprung()
	f.through(f.redis, sale.Patience(0)).refuse("u", 1, sale.ErrUnavailable)

	require.NoError(t, f.redis.HIncrBy(f.ctx, f.key(0, "state"), "changed", -time.Minute.Milliseconds()).Err())
	f.buy("u", 1, "")
	next.Release()
	require.ErrorIs(t, <-deleted, sale.ErrUnsettled)
	f.balances(4, 0, 1)
}

func TestOrdersOfADeletedSaleStayReadableAndRefundable(t *testing.T) {
	t.Parallel()
	client := testserver.Redis(t).Client()
	testserver.EachSQL(t, func(t *testing.T, url string) {
		spec := sale.Spec{ID: "phone", Stock: 5, PerBuyer: 3}
		f := storedOn(t, client, url, spec)
		order := f.buy("u", 3, "k")
		require.NoError(t, f.Delete(f.ctx, "phone"))
		require.ErrorIs(t, f.Create(f.ctx, spec), sale.ErrExists)
		f.refuse("u", 1, sale.ErrUnknownSale)
		require.Equal(t, order, f.must(f.OrderByKey(f.ctx, "phone", "u", "k")))
		orders, err := f.OrdersOf(f.ctx, "phone", "u")
		require.NoError(t, err)
		require.Equal(t, []sale.Order{order}, orders)

		require.NoError(t, f.Recreate(f.ctx, spec))
		require.NotEqual(t, order.ID, f.buy("u", 3, "k").ID)
		require.Equal(t, order, f.must(f.Order(f.ctx, order.ID)))
		together(4, func(int) {
			_, err := f.RefundPart(f.ctx, order.ID, sale.Refund{Key: "r", Quantity: 1, WriteOff: true})
			assert.NoError(t, err)
		})
		require.EqualValues(t, 1, f.must(f.Order(f.ctx, order.ID)).Refunded)
		require.Equal(t, sale.Refunded, f.must(f.Refund(f.ctx, order.ID)).State)
		f.audited(2, 0, 3)

		require.NoError(t, f.Discard(f.ctx, "phone"))
		require.NoError(t, f.Create(f.ctx, spec), "a forced deletion frees the id")
	})
}

func TestCreateAllChecksEverySpecBeforeItCreatesAny(t *testing.T) {
	f, _ := newStored(t, sale.Spec{Stock: 1})
	var specs []sale.Spec
	for i := range 40 {
		specs = append(specs, sale.Spec{ID: fmt.Sprintf("s%02d", i), Stock: int64(i)})
	}
	err := f.CreateAll(f.ctx, append(specs[:40:40], sale.Spec{ID: "phone", Stock: 2}, specs[3]))
	require.ErrorIs(t, err, sale.ErrExists)
	require.ErrorContains(t, err, `"s03" is given twice`)
	first, _ := errors.AsType[*sale.SpecError](err)
	require.Equal(t, 40, first.Index)
	require.EqualValues(t, 1, f.count("SELECT count(*) FROM holdfast_sales"))

	require.NoError(t, f.CreateAll(f.ctx, specs))
	require.NoError(t, f.CreateAll(f.ctx, specs))
	all, err := f.through(f.redis).Statuses(f.ctx)
	require.NoError(t, err)
	require.Len(t, all, 41)
	require.Equal(t, []any{"s39", int64(39), nil}, []any{all[40].ID, all[40].Available, all[40].Err})
	some, err := f.Statuses(f.ctx, "none", "phone")
	require.NoError(t, err)
	require.ErrorIs(t, some[0].Err, sale.ErrUnknownSale)
	require.Equal(t, sale.Open, some[1].Phase)
}
