package sale

import (
	"context"
	"errors"
	"fmt"
	"slices"
)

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
		if home.epoch != "" {
			g := s.segment(id, 0, "", home.epoch)
			if _, err := s.count(ctx, g, setScript, "stage", stagesBeforeDeletion, "stage", stageDeleting); errors.Is(err, errStale) {
				return errAgain
			} else if err != nil {
				return err
			}
		}
		if err := s.noteDeletion(ctx, home); err != nil {
			return err
		}
		// The home goes last, so that a deletion that is cut short can be found and finished.
		for i, t := range slices.Backward(tallies) {
			if t.keys == 0 {
				continue
			}
			existed = true
			if err := s.remove(ctx, i, t); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	if err := s.reportDeletions(ctx); err != nil {
		s.logger.WarnContext(ctx, "sale: the archive was not told of a deletion; a worker will tell it", "sale", id, "error", err)
	}
	if !existed {
		return unknownSale(id)
	}
	return nil
}

// remove deletes the segment with that index, unless it has been replaced since t was read.
func (s *Shop) remove(ctx context.Context, index int, t *tally) error {
	if err := catalog.remove(ctx, s, t.info); err != nil {
		return err
	}
	_, err := s.count(ctx, s.segment(t.info.ID, index, "", t.epoch), removeScript)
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
