package sale

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"
)

// longestSeal is how long a deletion may keep a sale still. After that its process
// counts as dead, and whoever next uses the sale lifts the seal.
const longestSeal = 10 * time.Second

// Delete removes a sale from Redis. It fails with [ErrUnsettled], and changes nothing,
// while units are held or a consumer group has events left. With a database, the
// sale's orders stay readable and refundable.
func (s *Shop) Delete(ctx context.Context, id string) error { return s.delete(ctx, id, StageDeleted) }

// Discard is Delete without the checks: holds end, and events that no consumer group
// has had are lost to it. It frees the id for [Shop.Create], and also removes what is
// left of a damaged sale.
func (s *Shop) Discard(ctx context.Context, id string) error {
	err := s.delete(ctx, id, StageDiscarded)
	if errors.Is(err, ErrDamaged) || errors.Is(err, ErrUnknownSale) {
		return s.retry(ctx, func() error { return s.removeRemains(ctx, id) })
	}
	return err
}

func (s *Shop) delete(ctx context.Context, id string, end Stage) error {
	decided := false
	err := s.withSale(ctx, id, func(h *handle) error {
		sealed, err := h.seal(ctx, end == StageDeleted)
		if err != nil {
			return err
		}
		decided = true
		// This fails if the seal has been lifted, and something may have changed since the check.
		if _, err := h.revise(ctx, sealed, func(s *Settings) error { s.moveTo(end); return nil }); err != nil {
			return err
		}
		return h.finishDeletion(ctx)
	})
	if decided && errors.Is(err, ErrUnknownSale) {
		return nil
	}
	return err
}

// seal stops every segment, and returns once the database has all that they did. If that
// fails, or the sale turns out not to be settled, it lets them go on.
func (h *handle) seal(ctx context.Context, mustBeSettled bool) (Settings, error) {
	check := func() (summaries, error) {
		if err := h.flush(ctx); err != nil {
			return nil, err
		}
		all, err := h.allSummaries(ctx)
		if err == nil && mustBeSettled {
			err = all.status().checkSettled()
		}
		return all, err
	}
	// The first check spares a running sale the stop. The second sees what slipped in before it.
	all, err := check()
	if err != nil {
		return Settings{}, err
	}
	sealed, err := h.revise(ctx, all[0].settings, func(s *Settings) error {
		s.Stage, s.Unsealed = StageSealed, s.unsealedStage()
		return nil
	})
	if err == nil {
		_, err = check()
	}
	if err != nil && !errors.Is(err, errAgain) {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), longestWait)
		defer cancel()
		_ = h.unseal(ctx) // failing that, the seal lapses
	}
	return sealed, err
}

func (s Status) checkSettled() error {
	if s.Held+s.Backlog+s.Parked > 0 {
		return fmt.Errorf("%w: %d units are held, %d events are waiting for a worker and %d are parked",
			ErrUnsettled, s.Held, s.Backlog, s.Parked)
	}
	return nil
}

func (h *handle) unseal(ctx context.Context) error {
	home, err := h.home().currentSummary(ctx)
	if err != nil || home.stage != StageSealed {
		return err
	}
	_, err = h.revise(ctx, home.settings, func(s *Settings) error { s.moveTo(s.Unsealed); return nil })
	return err
}

// finishDeletion removes the keys of a sale whose home says that it is gone, once the
// database says so too. Otherwise a recovery would bring the sale back.
func (h *handle) finishDeletion(ctx context.Context) error {
	home, err := h.home().currentSummary(ctx)
	if err == nil && h.database {
		err = h.home().writer.enqueue(&commitWait{head: home.head}).wait(ctx)
	}
	if err != nil {
		return err
	}
	return h.shop.remove(ctx, h.info(), h.segments)
}

// remove deletes segments, the home last, so that a deletion that is cut short is found and finished.
func (s *Shop) remove(ctx context.Context, sale Info, segments []*segment) error {
	if err := s.catalogRemove(ctx, sale); err != nil {
		return err
	}
	for _, g := range slices.Backward(segments) {
		if _, err := replyOf[int64](g.send(ctx, !s.hasDatabase(), removeScript)); err != nil {
			return err
		}
	}
	s.forget(sale.ID)
	return nil
}

// removeRemains deletes whatever segments Redis has of a sale that cannot be used.
func (s *Shop) removeRemains(ctx context.Context, id string) error {
	l := s.newLoading(id)
	if err := l.read(ctx, MaxSegments); err != nil {
		return err
	}
	usable := l.before[0].whole() && l.before[0].stage != stageLoading &&
		!slices.ContainsFunc(l.before[:l.before[0].settings.Segments], func(t *summary) bool { return !t.whole() || t.epoch != l.before[0].epoch })
	if usable || !slices.ContainsFunc(l.before, func(t *summary) bool { return t.keys > 0 }) {
		return unknownSale(id) // one that is usable has been created since
	}
	if err := l.removeAll(ctx); err != nil {
		return orAgain(err)
	}
	return nil
}
