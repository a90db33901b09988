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
	uncertain bool      // a copy of the purchase may have been accepted
}

func (b *buying) attempt(ctx context.Context, l *listing) (Order, error) {
	if err := b.shop.vet(ctx, l); err != nil {
		return Order{}, err
	}
	p, segmented := b.purchase, len(l.segments) > 1
	p.segment = l.segmentOf(p.buyer)
	// A proof of scarcity counts only if it comes before the look for the key,
	// or it could refuse the retry of a purchase that took the last unit.
	proof, refills := l.scarcity.Load(), p.segment.refills.Load()
	if segmented && b.start.IsZero() {
		b.start = time.Now()
	}
	if err := b.send(ctx); err != nil {
		return Order{}, err
	}
	b.uncertain = false
	switch {
	case p.err == nil:
		return p.order(b.request)
	case !segmented || !errors.Is(p.err, ErrSoldOut):
		return Order{}, p.err
	}
	if refusal := proof.refusal(b.request.Quantity, b.start); refusal != nil {
		return Order{}, refusal
	}
	return Order{}, cmp.Or(b.shop.replenish(ctx, l, p.segment, b.request.Quantity, refills), errAgain)
}

// send returns nil once the segment has accepted, replayed or refused the purchase.
func (b *buying) send(ctx context.Context) error {
	for p := b.purchase; ; {
		p.round = p.segment.round.Load()
		if inFlight, err := b.shop.purchases.Do(ctx, p); err != nil {
			b.uncertain = b.uncertain || inFlight != nil
			return err
		}
		b.uncertain = b.uncertain || p.uncertain
		switch {
		case p.decided:
			return nil
		case !errors.Is(p.err, errOutdated):
			return p.err
		}
	}
}
