package sale

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
)

// Create starts a sale. Repeating it changes nothing and never adds stock; if the
// sale exists with other settings, the error matches [ErrExists].
func (s *Shop) Create(ctx context.Context, spec Spec) error {
	spec, err := spec.normalized()
	if err != nil {
		return err
	}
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
		case home.info.Spec != spec:
			return fmt.Errorf("%w with %s", ErrExists, home.info.differences(spec))
		case home.stage == stageReady:
			// A segment that is missing now was lost, and filling it would oversell.
			return s.enlist(ctx, "SADD", home.info)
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
	if err != nil {
		return err
	}
	if err := s.enlist(ctx, "SADD", l.Info); err != nil {
		return err
	}
	_, err = s.count(ctx, l.home(), setScript, "stage", stageCreating, "stage", stageReady)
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
		return each(l.segments, func(_ int, g *segment) error {
			set, err := s.count(ctx, g, setScript, "gate", string(Open+" "+Paused), "gate", string(gate))
			if err == nil && set == 0 && gate != Ended {
				return ErrEnded
			}
			return err
		})
	})
}

// Delete ends a sale and removes it from Redis, with its orders and keys. It fails
// with [ErrUnsettled] while units are held or events have not been consumed.
func (s *Shop) Delete(ctx context.Context, id string) error {
	// The first check spares a running sale; the second sees what slipped in before the end.
	err := s.checkSettled(ctx, id)
	if err == nil {
		err = s.End(ctx, id)
	}
	if err == nil {
		err = s.checkSettled(ctx, id)
	}
	switch {
	case errors.Is(err, ErrUnknownSale):
		return s.discard(ctx, id, false) // an earlier Create or Delete may have been cut short
	case err != nil:
		return err
	default:
		return s.Discard(ctx, id)
	}
}

func (s *Shop) checkSettled(ctx context.Context, id string) error {
	status, err := s.Status(ctx, id)
	if err == nil && status.Held+status.Backlog+status.Parked > 0 {
		return fmt.Errorf("%w: %d units are held, %d events are waiting for a worker and %d are parked",
			ErrUnsettled, status.Held, status.Backlog, status.Parked)
	}
	return err
}

// Discard is Delete without the checks: orders that no worker has stored are lost.
// It also removes what is left of a damaged sale.
func (s *Shop) Discard(ctx context.Context, id string) error { return s.discard(ctx, id, true) }

func (s *Shop) discard(ctx context.Context, id string, evenIfDamaged bool) error {
	defer s.listings.Delete(id)
	existed := false
	err := s.persist(ctx, func() error {
		tallies, err := s.remains(ctx, id)
		if err != nil {
			return err
		}
		home := tallies[0]
		if !evenIfDamaged && home.stage != stageDeleting && tallies.events() > 0 {
			return ErrDamaged
		}
		if home.stage == stageReady {
			g := s.segment(id, 0, "", home.epoch)
			if _, err := s.count(ctx, g, setScript, "stage", stageReady, "stage", stageDeleting); errors.Is(err, errStale) {
				return errAgain
			} else if err != nil {
				return err
			}
		}
		// The home goes last, so that a deletion that is cut short can be found and finished.
		for i, t := range slices.Backward(tallies) {
			if t.keys == 0 {
				continue
			}
			existed = true
			if err := s.enlist(ctx, "SREM", t.info); err != nil {
				return err
			}
			if _, err := s.count(ctx, s.segment(id, i, "", t.epoch), removeScript); err != nil {
				return err
			}
		}
		return nil
	})
	if err == nil && !existed {
		return unknownSale(id)
	}
	return err
}

// remains reads every segment that a sale with this id may have, whatever each holds.
func (s *Shop) remains(ctx context.Context, id string) (survey, error) {
	home, err := s.tallyHome(ctx, id)
	if err != nil {
		return nil, err
	}
	tallies := make(survey, MaxSegments)
	if home.stage == stageReady {
		tallies = tallies[:home.info.Segments]
	}
	return tallies, each(tallies, func(i int, _ *tally) (err error) {
		tallies[i], err = s.tally(ctx, s.segment(id, i, "", ""))
		return err
	})
}
