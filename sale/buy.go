package sale

import (
	"cmp"
	"context"
	"errors"
	"time"
)

// Request asks for units of a sale.
type Request struct {
	Sale string
	// Buyer is any text without control characters, compared exactly.
	Buyer string
	// Quantity is at least 1. The buyer gets all of it or nothing.
	Quantity int64
	// Key makes the request safe to repeat. It belongs to the buyer and lasts as
	// long as the sale. An empty key gets a random one.
	Key string
	// Meta is text that is kept with the order.
	Meta string
}

func (r *Request) check() error {
	return cmp.Or(
		checkName("the buyer", r.Buyer, MaxBuyerLength),
		checkRange("the quantity", r.Quantity, 1, MaxUnits),
		checkName("the key", r.Key, MaxKeyLength),
		checkMeta(r.Meta),
	)
}

// Buy makes an order, or returns the one that the buyer's key already made, in
// whatever state it now is. An error is a refusal that changed nothing, unless it
// is an [*UncertainError].
func (s *Shop) Buy(ctx context.Context, request Request) (Order, error) {
	if s.observer == nil {
		return s.buy(ctx, request)
	}
	start := time.Now()
	order, err := s.buy(ctx, request)
	s.observer.Purchase(Outcome(order, err), time.Since(start))
	return order, err
}

func (s *Shop) buy(ctx context.Context, request Request) (Order, error) {
	if request.Key == "" {
		request.Key = randomKey()
	}
	if err := request.check(); err != nil {
		return Order{}, err
	}
	b := buying{shop: s, request: &request, purchase: newPurchase(&request)}
	var order Order
	err := s.withSale(ctx, request.Sale, func(l *listing) (err error) {
		order, err = b.attempt(ctx, l)
		return err
	})
	if err != nil && b.uncertain {
		return Order{}, &UncertainError{Key: request.Key, Err: err}
	}
	return order, err
}

// buying is what one call of Buy remembers between its attempts.
type buying struct {
	shop     *Shop
	request  *Request
	purchase *purchase

	start     time.Time // set only if the sale has segments
	straying  bool      // a copy of the purchase may still be on its way
	uncertain bool      // a copy may have been accepted
	refusal   error     // stands, unless a straying copy is found to have won
}

func (b *buying) attempt(ctx context.Context, l *listing) (Order, error) {
	p := b.purchase
	p.segment = l.segmentOf(p.buyer)
	if b.refusal == nil {
		if err := b.decide(ctx, l); err != nil {
			return Order{}, err
		}
	}
	if b.refusal != nil && b.straying {
		record, err := b.shop.moveRecord(ctx, p.segment, p.token, "void", p.call)
		if err != nil {
			return Order{}, err
		}
		if record != "" {
			p.record, b.refusal = record, nil
		}
	}
	b.uncertain = false
	if b.refusal != nil {
		return Order{}, b.refusal
	}
	return p.order(b.request)
}

// decide sends the purchase. It returns nil if that gave an order or set b.refusal.
func (b *buying) decide(ctx context.Context, l *listing) error {
	p, segmented := b.purchase, len(l.segments) > 1
	// A proof of scarcity counts only if it comes before the look for the key,
	// or it could refuse the retry of a purchase that took the last unit.
	proof, refills := l.scarcity.Load(), p.segment.refills.Load()
	if segmented && b.start.IsZero() {
		b.start = time.Now()
	}
	if inFlight, err := b.shop.purchases.Do(ctx, p); err != nil {
		b.uncertain = b.uncertain || inFlight != nil
		return err
	}
	b.straying, b.uncertain = b.straying || p.straying, b.uncertain || p.uncertain
	if !p.decided {
		return p.err
	}
	if b.refusal = p.err; segmented && errors.Is(p.err, ErrSoldOut) {
		if b.refusal = proof.refusal(b.request.Quantity, b.start); b.refusal == nil {
			return cmp.Or(b.shop.replenish(ctx, l, p.segment, b.request.Quantity, refills), errAgain)
		}
	}
	return nil
}
