package sale

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
)

// OrderByKey returns the order that a buyer's key has made, or [ErrUnknownOrder].
func (s *Shop) OrderByKey(ctx context.Context, sale, buyer, key string) (Order, error) {
	if err := cmp.Or(checkName("the buyer", buyer, MaxBuyerLength), checkName("the key", key, MaxKeyLength)); err != nil {
		return Order{}, err
	}
	token := string(appendToken(nil, buyer, key))
	var order Order
	err := s.withSale(ctx, sale, func(h *handle) error {
		m, err := h.segmentOf(buyer).move(ctx, token, "look", "")
		order = m.order
		return err
	})
	if !errors.Is(err, ErrUnknownSale) {
		return order, err
	}
	deleted, err := s.lastDeleted(ctx, sale)
	if err != nil {
		return Order{}, err
	}
	return s.Order(ctx, orderID{sale, deleted.Incarnation, bucketOf(buyer, deleted.Segments), token}.String())
}

// OrdersOf returns a buyer's orders in any state, the oldest first. It takes as long in
// a large sale as in a small one, unless the sale has been deleted.
func (s *Shop) OrdersOf(ctx context.Context, sale, buyer string) ([]Order, error) {
	if err := checkName("the buyer", buyer, MaxBuyerLength); err != nil {
		return nil, err
	}
	var orders []Order
	err := s.withSale(ctx, sale, func(h *handle) (err error) {
		orders, err = h.segmentOf(buyer).ordersOf(ctx, buyer)
		return err
	})
	if errors.Is(err, ErrUnknownSale) {
		orders, err = s.ordersOfDeleted(ctx, sale)
		orders = slices.DeleteFunc(orders, func(order Order) bool { return order.Buyer != buyer })
	}
	return orders, err
}

func (g *segment) ordersOf(ctx context.Context, buyer string) (orders []Order, err error) {
	for from, more := "", true; more; more = from != "" {
		page, err := textsOf(runUnderLease[[]any](ctx, g, listScript, buyer, from))
		if err != nil {
			return nil, err
		}
		if len(page)%2 != 1 {
			return nil, unexpected(page)
		}
		for pair := range slices.Chunk(page[1:], 2) {
			order, _, err := g.decodeOrder(pair[0], pair[1])
			if err != nil {
				return nil, err
			}
			orders = append(orders, order)
		}
		from = page[0]
	}
	slices.Reverse(orders)
	return orders, nil
}

// Orders returns all of a sale's orders, the oldest first. It holds them all in memory.
func (s *Shop) Orders(ctx context.Context, sale string) (orders []Order, err error) {
	err = s.withSale(ctx, sale, func(h *handle) error {
		if _, err := h.allSummaries(ctx); err != nil { // which expires what is due
			return err
		}
		orders = nil
		for _, g := range h.segments {
			c, err := g.readContents(ctx)
			if err := cmp.Or(err, errors.Join(c.unreadable...)); err != nil {
				return err
			}
			orders = append(orders, c.orders...)
		}
		if !h.home().awaitsDatabase() {
			return nil
		}
		return h.flush(ctx) // no order is shown that could yet be lost
	})
	if errors.Is(err, ErrUnknownSale) {
		return s.ordersOfDeleted(ctx, sale)
	}
	if err != nil {
		return nil, err
	}
	sortByAge(orders)
	return orders, nil
}

// lastDeleted returns the latest deleted sale with that id in the database, or ErrUnknownSale.
func (s *Shop) lastDeleted(ctx context.Context, id string) (Info, error) {
	if !s.hasDatabase() {
		return Info{}, unknownSale(id)
	}
	ctx, cancel := context.WithTimeout(ctx, databaseWait)
	defer cancel()
	stored, err := s.database().Find(ctx, id)
	for _, sale := range slices.Backward(stored) {
		if sale.Stage.gone() && sale.Segments > 0 {
			return sale.Info, nil
		}
	}
	return Info{}, cmp.Or(err, unknownSale(id))
}

func (s *Shop) ordersOfDeleted(ctx context.Context, id string) ([]Order, error) {
	deleted, err := s.lastDeleted(ctx, id)
	if err != nil {
		return nil, err
	}
	orders, _, err := s.database().Load(ctx, deleted)
	if err != nil {
		return nil, fmt.Errorf("reading the orders of the deleted sale %q: %w", id, err)
	}
	for i := range orders {
		orders[i] = endHold(orders[i])
	}
	sortByAge(orders)
	return orders, nil
}
