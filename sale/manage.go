package sale

import (
	"cmp"
	"context"
	"errors"
	"fmt"
)

// Create starts a sale. Repeating it changes nothing and never adds stock; if the
// sale exists with other settings, the error matches [ErrExists]. If Redis has lost
// a sale with this id, only a shop with a [Shop.Guard] can tell: [ErrDamaged].
func (s *Shop) Create(ctx context.Context, spec Spec) error {
	spec, err := spec.normalized()
	if err != nil {
		return err
	}
	if err := s.create(ctx, spec); err != nil || s.archive.Load() == nil {
		return err
	}
	status, err := s.vettedStatus(ctx, spec.ID)
	if err == nil && status.Phase == Barred {
		return errBarred
	}
	return err
}

func (s *Shop) create(ctx context.Context, spec Spec) error {
	return s.persist(ctx, func() error {
		home, err := s.tallyHome(ctx, spec.ID)
		switch {
		case err != nil:
			return err
		case home.keys == 0 && home.evicting:
			return errEvicting
		case home.keys == 0:
			l := s.newListing(Info{Spec: spec, Incarnation: randomWord(incarnationLength)}, randomWord(incarnationLength))
			if err := s.found(ctx, l, l.home(), stageCreating); err != nil && !errors.Is(err, ErrExists) {
				return err
			}
			return errAgain // whoever won, go on with what is there
		case !home.intact() || home.stage == stageRestoring:
			return ErrDamaged
		case home.stage == stageDeleting:
			return fmt.Errorf("%w: its deletion has not finished; delete it again", ErrExists)
		case home.gate == string(Barred):
			return errBarred
		case home.info.Spec != spec:
			return fmt.Errorf("%w with %s", ErrExists, home.info.differences(spec))
		case home.stage == stageReady:
			// A segment that is missing now was lost, and filling it would oversell.
			return catalog.add(ctx, s, home.info)
		default:
			return s.finishCreating(ctx, s.newListing(home.info, home.epoch))
		}
	})
}

func (s *Shop) finishCreating(ctx context.Context, l *listing) error {
	err := each(l.segments[1:], func(_ int, g *segment) error { return s.found(ctx, l, g, stageCreating) })
	if errors.Is(err, ErrExists) {
		return fmt.Errorf("%w: segments of an earlier sale with this id remain", ErrDamaged)
	}
	if err == nil {
		err = s.vet(ctx, l) // before it is ready, or a shop without a guard could sell it meanwhile
	}
	if err == nil {
		err = catalog.add(ctx, s, l.Info)
	}
	if err == nil {
		_, err = s.count(ctx, l.home(), setScript, "stage", stageCreating, "stage", stageReady)
	}
	if errors.Is(err, errStale) {
		return errAgain
	}
	return err
}

// found lays out one segment with its share of the stock.
func (s *Shop) found(ctx context.Context, l *listing, g *segment, stage string) error {
	args := []any{
		l.Incarnation, stage,
		"stock", l.Stock, "per_buyer", l.PerBuyer, "segments", l.Segments,
		"opens", millisOf(l.Opens), "closes", millisOf(l.Closes), "hold", l.Hold.Milliseconds(),
		"available", l.share(g, l.Stock),
	}
	if g == l.home() {
		args = append(args, "total", l.Stock)
	}
	if !l.Created.IsZero() {
		args = append(args, "created", millisOf(l.Created))
	}
	_, err := s.count(ctx, g, foundScript, args...)
	return err
}

// share is the segment's part of units that are dealt out evenly.
func (l *listing) share(g *segment, units int64) int64 {
	n := int64(len(l.segments))
	return (units + n - 1 - int64(g.index)) / n
}

// Restock adds units to a sale, once for each key. The same key with another
// number of units is [ErrKeyReused].
func (s *Shop) Restock(ctx context.Context, id string, units int64, key string) error {
	if err := cmp.Or(checkRange("the units to add", units, 1, MaxUnits), checkName("the key", key, MaxKeyLength)); err != nil {
		return err
	}
	return s.withSale(ctx, id, func(l *listing) error { return s.restock(ctx, l, Restock{Key: key, Units: units}) })
}

func (s *Shop) restock(ctx context.Context, l *listing, r Restock) error {
	added, err := s.count(ctx, l.home(), restockScript, restockFieldPrefix+r.Key, r.Units, int64(MaxUnits))
	l.scarcity.Store(nil)
	switch {
	case err != nil:
		return err
	case added == 0:
		return invalid("the total would be above %d", int64(MaxUnits))
	case added != r.Units:
		return fmt.Errorf("%w: %d, not %d", ErrKeyReused, added, r.Units)
	}
	return nil
}

// Pause refuses new purchases until Resume. Orders can still be moved, and holds
// still expire.
func (s *Shop) Pause(ctx context.Context, id string) error { return s.setGate(ctx, id, Paused) }

// Resume undoes Pause. It fails with [ErrUnsettled] while a restored sale has more
// units taken than it has stock.
func (s *Shop) Resume(ctx context.Context, id string) error { return s.setGate(ctx, id, Open) }

// End refuses new purchases for good. Orders can still be moved.
func (s *Shop) End(ctx context.Context, id string) error { return s.setGate(ctx, id, Ended) }

func (s *Shop) setGate(ctx context.Context, id string, gate Phase) error {
	return s.withSale(ctx, id, func(l *listing) error {
		if gate == Open {
			if err := s.coverExcess(ctx, l); err != nil {
				return err
			}
		}
		return s.moveGates(ctx, l, gate)
	})
}

// moveGates changes the segments that are open or paused. The others stay shut for good.
func (s *Shop) moveGates(ctx context.Context, l *listing, gate Phase) error {
	return each(l.segments, func(_ int, g *segment) error {
		set, err := s.count(ctx, g, setScript, "gate", string(Open+" "+Paused), "gate", string(gate))
		if err != nil || set == 1 || gate == Ended || gate == Barred {
			return err
		}
		t, err := s.tally(ctx, g)
		if err == nil && t.gate == string(Barred) {
			return errBarred
		}
		return cmp.Or(err, ErrEnded)
	})
}
