package engine_test

import (
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-lock/holdfast/integration/testserver"
	"github.com/holdfast-lock/holdfast/sale"
)

func describe(event sale.Event) string {
	switch {
	case event.Order != nil:
		return fmt.Sprint(event.Order.State, " ", event.Order.Items, " ", event.Order.Refunded)
	case event.Restock != nil:
		return fmt.Sprint(*event.Restock)
	default:
		return string(event.Change.Stage)
	}
}

func TestFeedHasEachKindOfChangeInOrder(t *testing.T) {
	f, _ := newStored(t, sale.Spec{Hold: time.Hour, Items: []sale.Item{{ID: "black", Stock: 2}, {ID: "case", Stock: 2}}})
	order := f.must(f.Buy(f.ctx, sale.Request{Sale: "phone", Buyer: "u", Items: []sale.Line{{Item: "case", Quantity: 2}, {Item: "black", Quantity: 1}}}))
	f.must(f.Confirm(f.ctx, order.ID))
	f.must(f.Confirm(f.ctx, order.ID))
	require.NoError(t, f.redis.FlushAll(f.ctx).Err())
	refunded := f.must(f.RefundPart(f.ctx, order.ID, sale.Refund{Items: []sale.Line{{Item: "case", Quantity: 1}}}))
	require.NoError(t, f.AdjustStock(f.ctx, "phone", sale.Restock{Key: "k", Item: "black", Units: -1}))
	require.NoError(t, f.Pause(f.ctx, "phone"))
	require.NoError(t, f.Delete(f.ctx, "phone"))

	events, cursor, err := f.Events(f.ctx, "", 0)
	require.NoError(t, err)
	var described []string
	for _, event := range events {
		described = append(described, describe(event))
	}
	const bundle = " [{black 1} {case 2}] "
	require.Equal(t, []string{"open", "held" + bundle + "0", "sold" + bundle + "0", "sold" + bundle + "1", "{k -1 black}", "paused", "deleted"}, described)
	require.Equal(t, refunded, *events[3].Order)
	none, same, err := f.Events(f.ctx, cursor, 0)
	require.NoError(t, err)
	require.Equal(t, []any{0, cursor}, []any{len(none), same})
	for _, bad := range []string{"x", "1-", "-1-0", "999-0"} {
		_, _, err := f.Events(f.ctx, bad, 0)
		require.ErrorIs(t, err, sale.ErrInvalid, bad)
	}
	_, _, err = f.withDatabase("").through(f.redis).Events(f.ctx, "", 0)
	require.ErrorIs(t, err, sale.ErrNoDatabase)
}

func TestReadersOfTheFeedMissNothingWhileSalesCommitSideBySide(t *testing.T) {
	t.Parallel()
	client := testserver.Redis(t).Client()
	testserver.EachSQL(t, func(t *testing.T, url string) {
		const sales, buyers = 6, 25
		f := storedOn(t, client, url, sale.Spec{})
		var selling atomic.Int64
		selling.Store(sales)
		seen := make([][]string, 2)
		together(sales+len(seen), func(i int) {
			shop := f.through(client)
			if i >= sales {
				seen[i-sales] = shop.followFeed(7*(i-sales)+3, func() bool { return selling.Load() == 0 })
				return
			}
			defer selling.Add(-1)
			assert.NoError(t, shop.Create(f.ctx, sale.Spec{ID: fmt.Sprint(i), Stock: buyers, Hold: time.Hour}))
			together(buyers, func(buyer int) {
				order, _ := shop.Buy(f.ctx, sale.Request{Sale: fmt.Sprint(i), Buyer: fmt.Sprint(buyer), Quantity: 1})
				_, err := shop.Confirm(f.ctx, order.ID)
				assert.NoError(t, err)
			})
		})
		require.Len(t, seen[0], 2*sales*buyers)
		require.Equal(t, seen[0], seen[1])
	})
}

// followFeed returns the changes to orders, once it has read all that preceded done.
func (f *fixture) followFeed(limit int, done func() bool) (seen []string) {
	states := map[string]sale.State{}
	for cursor := ""; ; {
		finished := done()
		events, next, err := f.Events(f.ctx, cursor, limit)
		if !assert.NoError(f.t, err) || finished && len(events) == 0 {
			return seen
		}
		for _, event := range events {
			if o := event.Order; o != nil {
				assert.Equal(f.t, map[sale.State]sale.State{"": sale.Held, sale.Held: sale.Sold}[states[o.ID]], o.State)
				states[o.ID], seen = o.State, append(seen, o.ID+string(o.State))
			}
		}
		cursor = next
	}
}

func TestFeedGoesOnAfterTheRowsThatWereReadAreDeleted(t *testing.T) {
	t.Parallel()
	client := testserver.Redis(t).Client()
	testserver.EachSQL(t, func(t *testing.T, url string) {
		f := storedOn(t, client, url, sale.Spec{Stock: 2})
		f.buy("read", 1, "")
		_, cursor, err := f.Events(f.ctx, "", 0)
		require.NoError(t, err)
		f.refuse("refused", 2, sale.ErrNotEnough)
		require.EqualValues(t, 2, f.count("SELECT count(*) FROM holdfast_events"), "only the creation and the order have a row")

		_, err = f.db.ExecContext(f.ctx, "DELETE FROM holdfast_events")
		require.NoError(t, err)
		order := f.buy("unread", 1, "")
		events, _, err := f.Events(f.ctx, cursor, 0)
		require.NoError(t, err)
		require.Len(t, events, 1)
		require.Equal(t, order.ID, events[0].Order.ID)
	})
}
