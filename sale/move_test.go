package sale_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/holdfast-lock/holdfast/sale"
)

// The shop must agree with a model that is too simple to be wrong.
func TestShopAgreesWithModel(t *testing.T) {
	f := newFixture(t, sale.Spec{})
	sales := 0
	rapid.Check(t, func(t *rapid.T) {
		sales++
		spec := sale.Spec{
			ID: fmt.Sprint(sales), Stock: rapid.Int64Range(0, 8).Draw(t, "stock"), PerBuyer: rapid.Int64Range(0, 4).Draw(t, "limit"),
			Segments: rapid.IntRange(1, 3).Draw(t, "segments"), Hold: time.Duration(rapid.IntRange(0, 1).Draw(t, "hold")) * time.Hour,
		}
		require.NoError(t, f.Create(f.ctx, spec))
		free, bought, byKey := spec.Stock, map[string]int64{}, map[string]*sale.Order{}
		var orders []*sale.Order
		move := func(call func(context.Context, string) (sale.Order, error), from, to sale.State) func(*rapid.T) {
			return func(t *rapid.T) {
				if len(orders) == 0 {
					t.Skip()
				}
				order := rapid.SampledFrom(orders).Draw(t, "order")
				if order.State == from {
					if order.State = to; !to.TakesStock() {
						free, bought[order.Buyer] = free+order.Quantity, bought[order.Buyer]-order.Quantity
					}
				}
				got, err := call(f.ctx, order.ID)
				require.Equal(t, order.State, got.State)
				require.Equal(t, order.State != to, errors.Is(err, sale.ErrState))
			}
		}
		t.Repeat(map[string]func(*rapid.T){
			"buy": func(t *rapid.T) {
				r := sale.Request{
					Sale: spec.ID, Buyer: rapid.StringMatching("[a-d]").Draw(t, "buyer"),
					Quantity: rapid.Int64Range(1, 3).Draw(t, "quantity"), Key: rapid.StringMatching("[1-3]").Draw(t, "key"),
				}
				order, err := f.Buy(f.ctx, r)
				switch earlier := byKey[r.Buyer+r.Key]; {
				case earlier != nil && earlier.Quantity != r.Quantity:
					require.ErrorIs(t, err, sale.ErrKeyReused)
				case earlier != nil:
					require.Equal(t, []any{earlier.ID, earlier.State, true}, []any{order.ID, order.State, order.Replayed})
				case spec.PerBuyer > 0 && bought[r.Buyer]+r.Quantity > spec.PerBuyer:
					require.ErrorIs(t, err, sale.ErrLimit)
				case r.Quantity > free:
					require.ErrorIs(t, err, sale.ErrSoldOut)
				default:
					require.NoError(t, err)
					free, bought[r.Buyer] = free-r.Quantity, bought[r.Buyer]+r.Quantity
					byKey[r.Buyer+r.Key], orders = &order, append(orders, &order)
				}
			},
			"confirm": move(f.Confirm, sale.Held, sale.Sold),
			"cancel":  move(f.Cancel, sale.Held, sale.Cancelled),
			"refund":  move(f.Refund, sale.Sold, sale.Refunded),
		})
		ledger, err := f.Ledger(f.ctx, spec.ID)
		require.NoError(t, err)
		require.Empty(t, ledger.Faults)
		require.Equal(t, free, ledger.Status.Available)
	})
}

func TestDueHoldsExpireWithoutAWorker(t *testing.T) {
	bySegments(t, func(t *testing.T, segments int) {
		const units = 700 // more than one script expires
		f := newFixture(t, sale.Spec{Stock: units, Segments: segments, Hold: time.Hour})
		orders := f.buyMany(units)
		f.refuse("late", 1, sale.ErrSoldOut)
		f.age(time.Hour)                   // all fall due at once, however slow the machine
		time.Sleep(100 * time.Millisecond) // for how long a shop may go by an earlier "sold out"
		f.buy("late", units, "")
		order, err := f.Confirm(f.ctx, orders[0].ID)
		require.ErrorIs(t, err, sale.ErrExpired)
		require.Equal(t, sale.Expired, order.State)
		f.balances(0, units, 0)
	})
}

func TestExpiryFreesTheLimitAndKeepsTheKey(t *testing.T) {
	f := newFixture(t, sale.Spec{Stock: 5, PerBuyer: 1, Hold: 20 * time.Millisecond})
	first := f.buy("u", 1, "k")
	require.Equal(t, first.Created.Add(20*time.Millisecond), first.Expires)
	f.awaitTime(first.Expires)
	require.Equal(t, sale.Expired, f.buy("u", 1, "k").State)
	_, err := f.ExtendHold(f.ctx, first.ID, time.Hour)
	require.ErrorIs(t, err, sale.ErrExpired)
	f.awaitTime(f.buy("u", 1, "again").Expires)
	f.balances(5, 0, 0)
}

func TestExtendHoldNeverShortens(t *testing.T) {
	f := newFixture(t, sale.Spec{Stock: 1, Hold: time.Hour})
	order := f.buy("u", 1, "")
	same, err := f.ExtendHold(f.ctx, order.ID, time.Millisecond)
	require.NoError(t, err)
	require.Equal(t, order, same)
	longer, err := f.ExtendHold(f.ctx, order.ID, 2*time.Hour)
	require.NoError(t, err)
	require.Equal(t, longer.Updated.Add(2*time.Hour), longer.Expires)
	require.True(t, longer.Supersedes(order))
	f.balances(0, 1, 0)
}

func TestHoldsThatWereToEndTogetherEndEachByItself(t *testing.T) {
	f := newFixture(t, sale.Spec{Stock: 300, Hold: time.Hour})
	orders := f.buyMany(300)
	together(100, func(i int) {
		_, err := f.Confirm(f.ctx, orders[i].ID)
		assert.NoError(t, err)
		_, err = f.ExtendHold(f.ctx, orders[100+i].ID, 3*time.Hour)
		assert.NoError(t, err)
	})
	f.balances(0, 200, 100)
	f.age(2 * time.Hour)
	f.balances(100, 100, 100)
	f.age(2 * time.Hour)
	f.balances(200, 0, 100)
	require.EqualValues(t, 1, f.redis.ZCard(f.ctx, f.key(0, "holds")).Val(), "only the placeholder is left")
}

func TestHoldsAmongRefusalsAllExpire(t *testing.T) {
	f := newFixture(t, sale.Spec{Stock: 500, PerBuyer: 1, Hold: time.Hour})
	together(1000, func(i int) { _, _ = f.try(fmt.Sprint(i/2), 1, "") })
	f.balances(0, 500, 0)
	f.age(time.Hour)
	f.balances(500, 0, 0)
}

func TestHoldThatIsDueTwiceReturnsOnce(t *testing.T) {
	f := newFixture(t, sale.Spec{Stock: 50, Hold: time.Hour})
	for _, order := range f.buyMany(50) {
		_, err := f.ExtendHold(f.ctx, order.ID, 2*time.Hour)
		require.NoError(t, err)
	}
	f.age(3 * time.Hour)
	f.balances(50, 0, 0)
}

func TestConfirmRacesExpiryAndCancel(t *testing.T) {
	f := newFixture(t, sale.Spec{})
	const sales, rounds = 20, 50
	together(sales, func(i int) {
		id := fmt.Sprint("race", i)
		assert.NoError(t, f.Create(f.ctx, sale.Spec{ID: id, Stock: 1, Hold: 4 * time.Millisecond}))
		buy := func(buyer string) (sale.Order, error) {
			return f.Buy(f.ctx, sale.Request{Sale: id, Buyer: buyer, Quantity: 1})
		}
		for range rounds {
			order, err := buy("first")
			assert.NoError(t, err)
			var confirmed, cancelled, resold error
			var rival sale.Order
			var racers sync.WaitGroup
			for _, racer := range []func(){
				func() { _, confirmed = f.Confirm(f.ctx, order.ID) },
				func() { _, cancelled = f.Cancel(f.ctx, order.ID) },
				func() { rival, resold = buy("second") },
			} {
				racers.Go(func() { time.Sleep(rand.N(6 * time.Millisecond)); racer() })
			}
			racers.Wait()
			switch final, _ := f.Refund(f.ctx, order.ID); final.State {
			case sale.Refunded:
				assert.NoError(t, confirmed)
				assert.ErrorIs(t, cancelled, sale.ErrState)
				assert.ErrorIs(t, resold, sale.ErrSoldOut)
			case sale.Cancelled:
				assert.NoError(t, cancelled)
				assert.ErrorIs(t, confirmed, sale.ErrState)
			default:
				assert.ErrorIs(t, confirmed, sale.ErrExpired)
				assert.ErrorIs(t, cancelled, sale.ErrExpired)
			}
			_, _ = f.Cancel(f.ctx, rival.ID)
		}
		ledger, err := f.Ledger(f.ctx, id)
		assert.NoError(t, err)
		assert.Empty(t, ledger.Faults)
		assert.EqualValues(t, 1, ledger.Status.Available)
	})
}

func TestRepeatedRefundReturnsTheUnitOnce(t *testing.T) {
	f := newFixture(t, sale.Spec{Stock: 1, PerBuyer: 1})
	order := f.buy("u", 1, "")
	together(200, func(int) {
		_, err := f.Refund(f.ctx, order.ID)
		assert.NoError(t, err)
	})
	f.balances(1, 0, 0)
}

func TestUnknownOrders(t *testing.T) {
	f := newFixture(t, sale.Spec{Stock: 2})
	old, other := f.buy("u", 1, "k"), f.through(f.redis)
	other.status()
	require.NoError(t, f.Discard(f.ctx, "phone"))
	require.NoError(t, f.Create(f.ctx, sale.Spec{ID: "phone", Stock: 2}))
	current := f.buy("u", 1, "k")
	require.False(t, current.Replayed)
	_, err := other.Order(f.ctx, current.ID)
	require.NoError(t, err, "a shop that knew the old sale finds the new one")

	for _, id := range []string{"", "nonsense", old.ID, "x" + current.ID, current.ID + "x", current.ID[:len(current.ID)-4] + "AAAA"} {
		_, err := other.Refund(f.ctx, id)
		require.ErrorIs(t, err, sale.ErrUnknownOrder, id)
	}
	f.balances(1, 0, 1)
}
