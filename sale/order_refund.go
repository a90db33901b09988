package sale

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"
)

// Refund is the refund of some units of a sold order. They go back to the buyer's limit.
type Refund struct {
	// Key makes the refund safe to repeat. It belongs to the order. An empty key gets a random one.
	Key string `json:"key"`
	// Quantity is the units to refund. With Items it is their sum, and may be left at
	// zero. Zero without Items means all that are left.
	Quantity int64 `json:"quantity"`
	// Items says which to refund. It is needed for part of an order with several items.
	Items []Line `json:"items,omitempty"`
	// WriteOff keeps the units from going back on sale. They leave the sale's total.
	WriteOff bool `json:"write_off,omitempty"`
}

// Refund returns all that is left of a sold order to the sale and to its buyer's limit.
func (s *Shop) Refund(ctx context.Context, id string) (Order, error) {
	rest := func(order Order) (Order, error) {
		if order.State != Sold {
			return order, nil
		}
		return Refund{}.applyTo(order)
	}
	order, err := s.withOrder(ctx, id, rest, func(g *segment, token string) (Order, error) {
		return g.refund(ctx, token, "refund", rest)
	})
	return expect(order, err, "refund", Refunded)
}

// RefundPart refunds units of a sold order, once for each key. The same key with other
// contents is [ErrKeyReused], and more units than are left is [ErrState].
func (s *Shop) RefundPart(ctx context.Context, id string, refund Refund) (order Order, err error) {
	if refund.Key == "" {
		refund.Key = randomKey()
	}
	if refund.Quantity != 0 || len(refund.Items) > 0 {
		refund.Quantity, err = checkLines(refund.Quantity, refund.Items)
	}
	if err := cmp.Or(err, checkName("the key", refund.Key, MaxKeyLength)); err != nil {
		return Order{}, err
	}
	return s.withOrder(ctx, id, refund.applyTo, func(g *segment, token string) (Order, error) {
		return g.refund(ctx, token, "refund part", refund.applyTo)
	})
}

// refund applies verb and then, unless that has settled it, the refund that apply adds.
func (g *segment) refund(ctx context.Context, token, verb string, apply func(Order) (Order, error)) (Order, error) {
	m, err := g.move(ctx, token, verb, "")
	if err != nil {
		return Order{}, err
	}
	after, err := apply(m.order)
	if err != nil || !after.Supersedes(m.order) {
		return m.order, err
	}
	refund, destination := after.Refunds[len(after.Refunds)-1], "available"
	if refund.WriteOff {
		destination = "writtenOff"
	}
	record, err := run[string](ctx, g, refundScript, token, m.details, detailsOf(callIDOf(m.details), after.Refunds),
		string(after.State[:1]), string(g.items.appendAmount(nil, refund.Quantity, refund.Items)), destination)
	if err != nil || record == "" {
		return Order{}, cmp.Or(err, errAgain)
	}
	g.handle.shortage.Store(nil)
	after, _, err = g.decodeOrder(token, record)
	return after, err
}

// applyTo returns the order with the refund, or unchanged if it has had it or cannot.
func (r Refund) applyTo(order Order) (Order, error) {
	if i := slices.IndexFunc(order.Refunds, func(earlier Refund) bool { return earlier.Key == r.Key }); i >= 0 {
		return order, r.checkRepeats(order, i)
	}
	if order.State != Sold {
		return order, wrongState(order, "refund")
	}
	left := order.unrefunded()
	switch {
	case r.Quantity > order.Taken():
		return order, fmt.Errorf("%w: cannot refund %d units, since %d are left", ErrState, r.Quantity, order.Taken())
	case len(r.Items) > 0:
	case r.Quantity == 0 || r.Quantity == order.Taken():
		r.Quantity, r.Items = order.Taken(), left
	case len(left) == 1:
		r.Items = []Line{{left[0].Item, r.Quantity}}
	case len(left) > 1:
		return order, invalid("the order has several items: say which to refund")
	}
	for _, line := range r.Items {
		if indexOfItem(order.Items, line.Item) < 0 {
			return order, fmt.Errorf("%w in the order: %.140q", ErrUnknownItem, line.Item)
		}
		if i := indexOfItem(left, line.Item); i < 0 || left[i].Quantity < line.Quantity {
			return order, fmt.Errorf("%w: fewer than %d units of %q are left to refund", ErrState, line.Quantity, line.Item)
		}
	}
	if len(order.Refunds) >= MaxRefunds && r.Quantity < order.Taken() {
		return order, invalid("the order has had %d refunds, so the next must be of all that is left", MaxRefunds)
	}
	r.Items = slices.Clone(r.Items)
	order.Refunds, order.Refunded = append(slices.Clone(order.Refunds), r), order.Refunded+r.Quantity
	order.Updated = timeOf(max(millisOf(order.Updated), time.Now().UnixMilli())) // a script puts in Redis's time
	if order.Refunded == order.Quantity {
		order.State = Refunded
	}
	return order, nil
}

// checkRepeats fails unless r asks for what the order's refund number i did.
func (r Refund) checkRepeats(order Order, i int) error {
	earlier := order.Refunds[i]
	wasTheRest := order.State == Refunded && i == len(order.Refunds)-1
	same := r.WriteOff == earlier.WriteOff && (r.Quantity == earlier.Quantity || r.Quantity == 0 && wasTheRest)
	for _, line := range r.Items {
		same = same && slices.Contains(earlier.Items, line)
	}
	if !same {
		return fmt.Errorf("%w: it refunded %d units, with write-off %t", ErrKeyReused, earlier.Quantity, earlier.WriteOff)
	}
	return nil
}
