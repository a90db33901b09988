package sale

import (
	"context"
	"errors"
	"fmt"
	"slices"
)

// Recovering returns the ids of the sales that the shop last saw being loaded from the
// database. It does no I/O.
func (s *Shop) Recovering() (ids []string) {
	for id := range s.recovering.Range {
		ids = append(ids, id.(string))
	}
	slices.Sort(ids)
	return ids
}

// Ready returns nil if the shop can say yes to a buyer: Redis answers, the database or
// else the replicas take changes, and no sale is known to be recovering. Otherwise it
// says why not, without retrying.
func (s *Shop) Ready(ctx context.Context) error {
	if s.life.Err() != nil {
		return context.Cause(s.life)
	}
	if _, err := replyOf[int64](s.onSet(ctx, catalogKey, "SCARD")); err != nil {
		return err
	}
	outage := s.pingDatabase(ctx)
	for _, id := range s.Recovering() {
		if _, _, err := s.lookUp(ctx, id); errors.Is(err, ErrUnavailable) {
			return fmt.Errorf("%q: %w", id, err)
		}
		s.recovering.Delete(id)
	}
	for _, known := range s.handles.Range {
		for _, g := range known.(*handle).segments {
			// Once traffic is turned away, no purchase would find out that the stall is over.
			if outage != nil || !g.stalled.Load() {
				continue
			}
			err := s.trySale(ctx, g.sale, func(h *handle) error {
				_, err := h.segments[g.index%len(h.segments)].probe(ctx)
				return err
			})
			if errors.Is(err, ErrUnavailable) {
				outage = err
			}
		}
	}
	return outage
}

// pingDatabase fails if the database does not answer, and the shop cannot sell without it.
func (s *Shop) pingDatabase(ctx context.Context) error {
	if !s.hasDatabase() || s.trusting {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, longestWait)
	defer cancel()
	if err := s.database().Ping(ctx); err != nil && !s.syncsEveryWrite(s.segment("", 0, "")) {
		return err
	}
	return nil
}
