package sale

import (
	"cmp"
	"context"
	"errors"
	"time"
)

// Request asks for units of a sale. The buyer gets all of them or nothing.
type Request struct {
	Sale string
	// Buyer is any text without control characters, compared exactly.
	Buyer string
	// Quantity is at least 1. With Items it is their sum, and may be left at zero.
	Quantity int64
	// Items says what to buy in a sale that has items.
	Items []Line
	// Key makes the request safe to repeat. It belongs to the buyer and lasts as
	// long as the sale. An empty key gets a random one.
	Key string
	// Meta is text that is kept with the order. A repeat of the request may leave it out.
	Meta string
}

// Buy makes an order, or returns the one that the buyer's key already made, in
// whatever state it now is. An error is a refusal that changed nothing, unless it
// is an [*UncertainError]. A refusal may be a [*RefusalError], which says more.
func (s *Shop) Buy(ctx context.Context, request Request) (Order, error) {
	if s.observer == nil {
		return s.buy(ctx, request)
	}
	start := time.Now()
	order, err := s.buy(ctx, request)
	s.observer.Purchase(Outcome(order, err), time.Since(start))
	return order, err
}

func (s *Shop) buy(ctx context.Context, request Request) (order Order, err error) {
	if request.Key == "" {
		request.Key = randomKey()
	}
	request.Quantity, err = checkLines(request.Quantity, request.Items)
	if err := cmp.Or(
		checkName("the buyer", request.Buyer, MaxBuyerLength), err,
		checkName("the key", request.Key, MaxKeyLength), checkMeta(request.Meta),
	); err != nil {
		return Order{}, err
	}
	b := buying{request: &request}
	err = s.withSale(ctx, request.Sale, func(h *handle) error { return b.attempt(ctx, h, &order) })
	switch {
	case err == nil:
		return order, nil
	case b.uncertain:
		return Order{}, &UncertainError{Key: request.Key, Err: err}
	default:
		return Order{}, err
	}
}

// buying is what one call of Buy remembers between its attempts.
type buying struct {
	request  *Request
	purchase *purchase

	start     time.Time // set only if the sale has segments
	uncertain bool      // a copy of the purchase may have been accepted
	accepted  int64     // when one was, in milliseconds
}

// attempt tries the purchase once. errAgain asks for another attempt.
func (b *buying) attempt(ctx context.Context, h *handle, order *Order) (err error) {
	if b.purchase == nil || b.purchase.segment.handle != h {
		if b.purchase, err = newPurchase(h, b.request, b.purchase); err != nil {
			return b.confirmInvalid(ctx, h, err)
		}
	}
	p, segmented := b.purchase, len(h.segments) > 1
	// A proof of a shortage counts only if it comes before the look for the key,
	// or it could refuse the retry of a purchase that took the last unit.
	proof, refills := h.shortage.Load(), p.segment.refills.Load()
	if segmented && b.start.IsZero() {
		b.start = time.Now()
	}
	if err := b.send(ctx); err != nil {
		return err
	}
	b.uncertain = false
	switch {
	case p.refusal == nil:
		return p.order(b.request, b.accepted, order)
	case !segmented || !errors.Is(p.refusal, ErrSoldOut):
		return p.explain(p.refusal, p.free+p.held)
	case proof.refuses(p.quantity, b.start):
		return p.explain(proof.refusal(), proof.free+proof.held)
	}
	return orAgain(h.replenish(ctx, p.segment, p.quantity, refills))
}

// confirmInvalid returns err only if the sale whose items caused it is still the present one.
func (b *buying) confirmInvalid(ctx context.Context, h *handle, err error) error {
	_, stale := h.home().checkedSummary(ctx)
	return cmp.Or(stale, err)
}

// send returns nil once the segment has refused the purchase, or its order is safe.
// Redis can forget an order, so safe means that the database has committed it (see
// store_writer.go) or, where answers do not wait for the database, that the replicas have it.
// A primary that has been replaced can refuse wrongly, so a refusal needs a read lease.
func (b *buying) send(ctx context.Context) error {
	for p, g := b.purchase, b.purchase.segment; ; {
		p.round = g.round.Load()
		if inFlight, err := g.shop.purchases.of(!g.awaitsDatabase()).Do(ctx, p); err != nil {
			b.uncertain = b.uncertain || inFlight != nil
			return err
		}
		b.uncertain = b.uncertain || p.uncertain
		if p.err != nil {
			return p.err
		}
		switch p.outcome {
		case accepted:
			b.accepted = p.created
			fallthrough
		case replayed:
			// A replay may find an order that is not stored yet, so it waits too. If the
			// wait fails, the order may still be stored later: that is no refusal.
			b.uncertain = true
			if p.commit != nil {
				return p.commit.wait(ctx)
			}
		case stalled:
			return orAgain(p.commit.wait(ctx))
		case again:
			return errAgain
		case outdated: // it named an old round (see buy.lua), so send it again
			continue
		}
		return g.awaitReadLease(ctx, p.source)
	}
}
