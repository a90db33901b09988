package chaos

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-lock/holdfast/sale"
)

const (
	hold = 400 * time.Millisecond
	// No edit raises a limit above these.
	perBuyer, perItem = 3, 2
)

// The stock is small and is topped up little by little, so that every fault meets sales
// that are both selling and nearly sold out.
var specs = []sale.Spec{
	{ID: "tickets", Stock: 20, PerBuyer: perBuyer, Hold: hold, Segments: 3},
	{ID: "phones", PerBuyer: perBuyer, Hold: hold, Items: []sale.Item{
		{ID: "black", Stock: 10, PerBuyer: perItem}, {ID: "white", Stock: 10, PerBuyer: perItem},
	}},
}

// itemsOf returns the ids of a sale's items, or "" for a sale without any.
func itemsOf(spec sale.Spec) (ids []string) {
	for _, item := range spec.Items {
		ids = append(ids, item.ID)
	}
	if ids == nil {
		return []string{""}
	}
	return ids
}

// trade starts buyers, an operator for each sale and a reader of the feed. stop lets
// each finish what it has begun.
func (s *site) trade() (stop func()) {
	var stopping atomic.Bool
	var people sync.WaitGroup
	untilStopped := func(f func(n int)) {
		people.Go(func() {
			for n := 1; !stopping.Load() && s.ctx.Err() == nil; n++ {
				f(n)
			}
		})
	}
	for _, spec := range specs {
		for desk := range 16 {
			untilStopped(func(n int) { s.shop(spec, fmt.Sprint("u", desk, "-", n)) })
		}
		untilStopped(func(n int) { s.operate(spec, n) })
	}
	untilStopped(func(int) {
		s.readFeed()
		s.pause(50 * time.Millisecond)
	})
	s.t.Cleanup(people.Wait)
	return func() {
		stopping.Store(true)
		people.Wait()
	}
}

// order makes a call about an order, and notes the answer. It reports whether that was
// yes, and fails the test on a refusal that is not one of those allowed.
func (s *site) order(call func(context.Context, *sale.Shop) (sale.Order, error), allowed ...error) (order sale.Order, yes bool) {
	err := s.ask(s.shops, func(ctx context.Context, shop *sale.Shop) (err error) {
		order, err = call(ctx, shop)
		return err
	})
	if err == nil {
		s.answers.noteOrder(order)
	}
	for _, refusal := range allowed {
		if errors.Is(err, refusal) {
			return order, false
		}
	}
	if s.ctx.Err() == nil && !assert.NoError(s.t, err) {
		s.giveUp() // or every later buyer would report the same
	}
	return order, s.ctx.Err() == nil
}

func (s *site) buy(request sale.Request) (sale.Order, bool) {
	return s.order(func(ctx context.Context, shop *sale.Shop) (sale.Order, error) { return shop.Buy(ctx, request) }, sale.ErrSoldOut, sale.ErrLimit)
}

// shop is one buyer, who asks for more than the limit allows.
func (s *site) shop(spec sale.Spec, buyer string) {
	for attempt := range 3 {
		request := sale.Request{Sale: spec.ID, Buyer: buyer, Key: fmt.Sprint("k", attempt), Quantity: 1 + rand.Int64N(2)}
		if len(spec.Items) > 0 { // two units make a bundle
			for _, i := range rand.Perm(len(spec.Items))[:request.Quantity] {
				request.Items = append(request.Items, sale.Line{Item: spec.Items[i].ID, Quantity: 1})
			}
		}
		order, yes := s.buy(request)
		if s.pause(rand.N(60 * time.Millisecond)); !yes {
			continue
		}
		s.settle(order)
		if rand.IntN(4) == 0 {
			again, yes := s.buy(request)
			assert.True(s.t, s.ctx.Err() != nil || yes && again.ID == order.ID, "a repeat did not find %s", order.ID)
		}
	}
}

// settle pays a hold, in time or late, or cancels it, or walks away.
func (s *site) settle(order sale.Order) {
	switch rand.IntN(10) {
	case 0:
		return
	case 1:
		s.order(func(ctx context.Context, shop *sale.Shop) (sale.Order, error) { return shop.Cancel(ctx, order.ID) }, sale.ErrExpired)
		return
	case 2:
		s.pause(time.Until(order.Expires) + time.Millisecond)
	}
	if !s.pay(order) || rand.IntN(3) > 0 {
		return
	}
	refund := sale.Refund{Key: "r", Quantity: 1, WriteOff: rand.IntN(2) == 0, Items: order.Items[:min(1, len(order.Items))]}
	for range 2 {
		after, yes := s.order(func(ctx context.Context, shop *sale.Shop) (sale.Order, error) {
			return shop.RefundPart(ctx, order.ID, refund)
		})
		assert.True(s.t, !yes || after.Refunded == 1, "%d units of %s were refunded for one key", after.Refunded, order.ID)
	}
}

func (s *site) pay(order sale.Order) bool {
	_, yes := s.order(func(ctx context.Context, shop *sale.Shop) (sale.Order, error) { return shop.Confirm(ctx, order.ID) }, sale.ErrExpired)
	if yes {
		s.payments.Add(1)
	}
	return yes
}

// operate is an operator's turn number n. The closing time says which edit a sale has.
func (s *site) operate(spec sale.Spec, n int) {
	change := func(call func(context.Context, *sale.Shop) error) bool {
		// An operator stays with one shop, which no partition hides.
		err := s.ask(s.shops[2:3], call)
		return !errors.Is(err, sale.ErrNotEnough) && s.ctx.Err() == nil && assert.NoError(s.t, err)
	}
	for _, item := range itemsOf(spec) {
		for _, units := range []int64{8, -1} {
			restock := sale.Restock{Key: fmt.Sprint(n, item, units), Units: units, Item: item}
			if change(func(ctx context.Context, shop *sale.Shop) error { return shop.AdjustStock(ctx, spec.ID, restock) }) {
				s.answers.noteRestock(spec.ID, restock)
			}
		}
	}
	limit, closes := int64(perBuyer-n%2), time.Date(3000, 1, n, 0, 0, 0, 0, time.UTC)
	if change(func(ctx context.Context, shop *sale.Shop) error {
		return shop.Edit(ctx, spec.ID, sale.Edit{PerBuyer: &limit, Closes: &closes})
	}) {
		s.answers.noteEdit(spec.ID, closes)
	}
	s.pause(100 * time.Millisecond)
}

// readFeed reads on to the end. It is for one goroutine at a time.
func (s *site) readFeed() {
	for more := true; more; {
		var events []sale.Event
		var cursor string
		err := s.ask(s.withDatabase(), func(ctx context.Context, shop *sale.Shop) (err error) {
			events, cursor, err = shop.Events(ctx, s.answers.cursor, 100)
			return err
		})
		if s.ctx.Err() != nil || !assert.NoError(s.t, err) {
			return
		}
		s.answers.feed, s.answers.cursor, more = append(s.answers.feed, events...), cursor, len(events) > 0
	}
}

// sellOut sells all that is left, so that a unit too many or too few shows in the count.
func (s *site) sellOut() {
	for _, spec := range specs {
		for n := 0; ; n++ {
			status, err := s.shops[2].Status(s.ctx, spec.ID)
			require.NoError(s.t, err)
			if status.Phase == sale.Open && status.Available+status.Held == 0 {
				break
			}
			var buyers sync.WaitGroup
			for i := range 32 {
				request := sale.Request{Sale: spec.ID, Buyer: fmt.Sprint("last", n, "-", i), Key: "k", Quantity: 1}
				if len(spec.Items) > 0 {
					request.Items = []sale.Line{{Item: spec.Items[i%len(spec.Items)].ID, Quantity: 1}}
				}
				buyers.Go(func() {
					if order, yes := s.buy(request); yes {
						s.pay(order)
					}
				})
			}
			buyers.Wait()
		}
	}
}
