package sale_test

import (
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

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
	for _, name := range []string{"orders", "buyers", "holds", "events", "state"} {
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
		`have 2 for "u"`:                            {"HSET", "buyers", "u", 2},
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

func TestRestoreKeepsIDsKeysAndLimits(t *testing.T) {
	bySegments(t, func(t *testing.T, segments int) {
		f := newFixture(t, sale.Spec{Stock: 600, PerBuyer: 1, Segments: segments, Hold: time.Hour})
		require.NoError(t, f.Restock(f.ctx, "phone", 100, "lorry"))
		orders := f.buyMany(650)
		sold, err := f.Confirm(f.ctx, orders[0].ID)
		require.NoError(t, err)
		_, err = f.Cancel(f.ctx, orders[1].ID)
		require.NoError(t, err)
		recorded := newTable()
		stop := f.consume("g", recorded.record)
		f.awaitDrained("g")
		stop()
		_, err = f.Restore(f.ctx, recorded.snapshot())
		require.ErrorIs(t, err, sale.ErrExists)

		require.NoError(t, f.redis.FlushAll(f.ctx).Err())
		restored, err := f.through(f.redis).Restore(f.ctx, recorded.snapshot())
		require.NoError(t, err)
		require.Equal(t, recorded.info, restored.Info)
		f.refuse("new", 1, sale.ErrPaused)
		require.NoError(t, f.Resume(f.ctx, "phone"))
		require.NoError(t, f.Restock(f.ctx, "phone", 100, "lorry"))
		sold.Replayed = true
		require.Equal(t, sold, f.buy(sold.Buyer, 1, "k"))
		f.refuse(sold.Buyer, 1, sale.ErrLimit)
		f.balances(51, 648, 1)
		f.buyMany(51)
		f.refuse("new", 1, sale.ErrSoldOut)
	})
}

func TestRestoreKeepsWhatSurvivingSegmentsKnow(t *testing.T) {
	f := newFixture(t, sale.Spec{Stock: 50, PerBuyer: 1, Segments: 2})
	recorded := newTable()
	stop := f.consume("g", recorded.record)
	f.buyMany(10)
	f.awaitDrained("g")
	stop()
	f.buyMany(40)
	survivors, err := f.redis.HGet(f.ctx, f.key(1, "state"), "sold").Int64()
	require.NoError(t, err)
	for _, order := range recorded.orders {
		if segmentOf(order) == 0 {
			survivors++
		}
	}
	require.NoError(t, f.redis.Del(f.ctx, f.redis.Keys(f.ctx, "*phone:0:*").Val()...).Err())
	require.ErrorIs(t, f.Create(f.ctx, recorded.info.Spec), sale.ErrDamaged)

	restored, err := f.Restore(f.ctx, recorded.snapshot())
	require.NoError(t, err)
	require.Equal(t, 1, restored.Survivors)
	f.balances(50-survivors, 0, survivors)
	f.consume("g", recorded.record)
	f.awaitDrained("g")
	require.EqualValues(t, survivors, recorded.size())
}

func TestRestoreThatMissesAReturnSellsNoUnitTwice(t *testing.T) {
	f, recorded := newFixture(t, sale.Spec{Stock: 1, Segments: 2, Hold: time.Hour}), newTable()
	first := f.buy(buyerIn(1), 1, "")
	stop := f.consume("g", recorded.record)
	f.awaitDrained("g")
	stop()
	_, err := f.Cancel(f.ctx, first.ID)
	require.NoError(t, err)
	f.buy(buyerIn(0), 1, "")
	require.NoError(t, f.redis.Del(f.ctx, f.redis.Keys(f.ctx, "*phone:1:*").Val()...).Err())

	restored, err := f.Restore(f.ctx, recorded.snapshot())
	require.NoError(t, err)
	require.EqualValues(t, 1, restored.Excess)
	early := f.Resume(f.ctx, "phone")
	_, err = f.Cancel(f.ctx, first.ID)
	require.NoError(t, err)
	require.NoError(t, f.Resume(f.ctx, "phone"))
	f.refuse(buyerIn(1), 1, sale.ErrSoldOut)
	f.balances(0, 1, 0)
	require.ErrorIs(t, early, sale.ErrUnsettled)
}
