package sale

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
)

// restoreChunk is how many orders one script puts back.
const restoreChunk = 500

// Snapshot is a sale as a consumer has recorded it.
type Snapshot struct {
	Info
	Restocks []Restock
	// Orders yields each order once.
	Orders iter.Seq2[Order, error]
}

// Restored is the result of [Shop.Restore].
type Restored struct {
	Status
	// Survivors counts the segments that Redis still had, whose orders were kept.
	Survivors int
	// Excess is by how much the orders exceed the known stock, because a return or
	// a restock was lost. Available is negative by as much, and [Shop.Resume] refuses
	// until returns or a restock have made it good.
	Excess int64
}

// Restore puts back a sale that Redis has lost, or lost part of, with its order ids
// and keys. It leaves the sale paused, because changes that never reached the
// snapshot are missing. It fails with [ErrExists] if the sale is whole, but replaces
// a [Barred] one that has no orders. If it is cut short, run it again.
func (s *Shop) Restore(ctx context.Context, snapshot Snapshot) (Restored, error) {
	var err error
	if snapshot.Spec, err = snapshot.normalized(); err != nil {
		return Restored{}, err
	}
	if !isWord(snapshot.Incarnation, incarnationLength) || snapshot.Orders == nil {
		return Restored{}, invalid("the snapshot lacks its incarnation or its orders")
	}
	switch status, err := s.vettedStatus(ctx, snapshot.ID); {
	case err == nil && (status.Phase != Barred || status.Incarnation == snapshot.Incarnation):
		return Restored{}, fmt.Errorf("%w and is whole; to replace it, delete it first", ErrExists)
	case err != nil && !errors.Is(err, ErrUnknownSale) && !errors.Is(err, ErrDamaged):
		return Restored{}, err
	}

	r := restoration{shop: s, listing: s.newListing(snapshot.Info, randomWord(incarnationLength))}
	err = s.persist(ctx, func() error { return r.prepare(ctx) })
	if err == nil {
		err = s.persist(ctx, func() error { return s.reinstate(ctx, r.listing) })
	}
	if err == nil {
		err = r.load(ctx, snapshot)
	}
	if err == nil {
		err = s.persist(ctx, func() error { return r.open(ctx) })
	}
	if err == nil {
		r.result.Status, err = s.vettedStatus(ctx, snapshot.ID)
	}
	return r.result, err
}

// restoration works under a new epoch, which nobody else learns until it is done.
type restoration struct {
	shop    *Shop
	listing *listing
	result  Restored
}

func (r *restoration) prepare(ctx context.Context) error {
	l := r.listing
	tallies, err := r.shop.remains(ctx, l.ID)
	if err != nil {
		return err
	}
	r.result.Survivors = 0
	for _, t := range tallies {
		switch {
		case t.info.Incarnation != l.Incarnation && t.orders > 0:
			return fmt.Errorf("%w: Redis has orders of its incarnation %s; let the workers store them, and delete it", ErrExists, t.info.Incarnation)
		case t.info.Incarnation == l.Incarnation && t.intact() && t.stage != stageRestoring:
			r.result.Survivors++
		}
	}
	for _, g := range l.segments {
		if err := r.shop.found(ctx, l, g, stageRestoring); err != nil {
			return err
		}
	}
	// An empty sale that was in the way has been overwritten, except where it had more segments.
	for i, t := range tallies {
		if t.keys == 0 || t.info.Incarnation == l.Incarnation {
			continue
		}
		if t.asked {
			// This shop may have no archive, where that sale would stand and bar this one.
			if err := deletions.add(ctx, r.shop, t.info); err != nil {
				return err
			}
		}
		if err := r.shop.remove(ctx, i, t); err != nil {
			return err
		}
	}
	return deletions.remove(ctx, r.shop, l.Info)
}

func (r *restoration) load(ctx context.Context, snapshot Snapshot) error {
	s, l := r.shop, r.listing
	for _, restock := range snapshot.Restocks {
		if err := s.persist(ctx, func() error { return s.restock(ctx, l, restock) }); err != nil {
			return err
		}
	}
	chunks := make([][]any, len(l.segments))
	flush := func(i int, g *segment) error {
		if len(chunks[i]) == 0 {
			return nil
		}
		defer func() { chunks[i] = nil }()
		return s.persist(ctx, func() error {
			_, err := s.count(ctx, g, restoreScript, chunks[i]...)
			return err
		})
	}
	for order, err := range snapshot.Orders {
		if err != nil {
			return err
		}
		g, token, err := l.place(order)
		if err != nil {
			return fmt.Errorf("restoring the order %q: %w", order.ID, err)
		}
		if chunks[g.index] = append(chunks[g.index], token, recordOf(order)); len(chunks[g.index]) == 2*restoreChunk {
			if err := flush(g.index, g); err != nil {
				return err
			}
		}
	}
	return each(l.segments, flush)
}

// place checks an order from outside, and says where it belongs.
func (l *listing) place(o Order) (g *segment, token string, err error) {
	g = l.segmentOf(o.Buyer)
	token = o.ID[max(0, len(o.ID)-tokenLength):]
	switch {
	case o.ID != g.idPrefix+token || !isWord(token, tokenLength):
		err = invalid("its id does not fit the sale and the buyer")
	case o.State == "" || statesByLetter[string(o.State[:1])] != o.State:
		err = invalid("%q is not a state", o.State)
	case o.Created.IsZero():
		err = invalid("it has no time of creation")
	}
	return g, token, cmp.Or(err,
		checkName("the buyer", o.Buyer, MaxBuyerLength), checkRange("the quantity", o.Quantity, 1, MaxUnits),
		checkMeta(o.Meta), checkTime("its time of creation", o.Created))
}

// open deals out the free units and makes the sale ready, the home last.
func (r *restoration) open(ctx context.Context) error {
	s, l := r.shop, r.listing
	v, err := s.survey(ctx, l)
	if err != nil || v[0].stage == stageReady {
		return err
	}
	free, gate := max(0, v.free()), Paused
	r.result.Excess = free - v.free()
	if v.phase() == Ended {
		gate = Ended
	}
	if err := catalog.add(ctx, s, l.Info); err != nil {
		return err
	}
	for i, g := range slices.Backward(l.segments) {
		available := l.share(g, free)
		if g == l.home() {
			available -= r.result.Excess
		}
		// The test on returned finds holds that have expired since the survey.
		set, err := s.count(ctx, g, setScript, "returned", v[i].returned, "available", available, "gate", string(gate), "stage", stageReady)
		if err != nil || set == 0 {
			return cmp.Or(err, errAgain)
		}
	}
	return nil
}

// coverExcess makes good what a restoration left the home short of. Until then the
// sale must stay paused, or a unit that returns to another segment would be sold twice.
func (s *Shop) coverExcess(ctx context.Context, l *listing) error {
	v, err := s.survey(ctx, l)
	switch {
	case err != nil || v[0].available >= 0 || v.phase() == Ended:
		return err
	case v.free() < 0:
		return fmt.Errorf("%w: its orders take %d units more than its stock; restock it, or cancel or refund orders", ErrUnsettled, -v.free())
	}
	if enough, err := s.pull(ctx, l, l.home(), 0, v); !enough {
		return cmp.Or(err, errAgain)
	}
	return nil
}
