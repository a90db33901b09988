package sale

import (
	"cmp"
	"context"
	"slices"
	"time"
)

// scarcityLife is how long a proof of scarcity refuses purchases without a new
// survey. It is half of the time for which a returned unit may go unnoticed.
const scarcityLife = 50 * time.Millisecond

// scarcity is proof that at some moment after since, at most free units were free.
type scarcity struct {
	free  int64
	since time.Time
}

// refusal returns nil unless the proof refuses a call that began at start.
func (p *scarcity) refusal(quantity int64, start time.Time) error {
	switch {
	case p == nil || p.free >= quantity || start.Sub(p.since) > scarcityLife:
		return nil
	case p.free > 0:
		return ErrNotEnough
	default:
		return ErrSoldOut
	}
}

// replenish moves stock into a segment that lacked quantity units, or proves that
// the whole sale lacks them. It does nothing if another call has tried since the
// segment had seen that many refills.
func (s *Shop) replenish(ctx context.Context, l *listing, g *segment, quantity int64, refills uint64) error {
	select {
	case g.refill <- struct{}{}:
		defer func() { <-g.refill }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if g.refills.Load() != refills {
		return nil
	}
	defer g.refills.Add(1)

	first, err := s.survey(ctx, l)
	if err != nil || first.free() >= quantity {
		// Segments that answer may have enough, although another is down.
		if enough, failure := s.pull(ctx, l, g, quantity, first); enough || err == nil {
			return failure
		}
		return err
	}
	// A unit that returned behind the first survey shows in the second. Between
	// the two, no more were free than the first saw plus all that returned.
	since := time.Now()
	second, err := s.survey(ctx, l)
	if err != nil {
		return err
	}
	l.scarcity.Store(&scarcity{free: first.free() + second.returned() - first.returned(), since: since})
	return nil
}

// pull reports whether the segment got enough for quantity. Others may take it first.
func (s *Shop) pull(ctx context.Context, l *listing, to *segment, quantity int64, v survey) (bool, error) {
	if v[to.index] == nil {
		return false, nil
	}
	available, err := s.finishTransfers(ctx, l, v)
	if err != nil {
		return false, err
	}
	donors := slices.Clone(l.segments)
	slices.SortFunc(donors, func(a, b *segment) int { return cmp.Compare(available[b.index], available[a.index]) })
	for _, from := range donors {
		lacking := quantity - available[to.index]
		if lacking <= 0 || from == to || available[from.index] == 0 {
			continue
		}
		// Taking half keeps the number of transfers logarithmic in the stock.
		sent, err := s.count(ctx, from, debitScript, to.index, max(lacking, available[from.index]/2))
		if err != nil {
			return false, err
		}
		if available[to.index], err = s.count(ctx, to, creditScript, from.index, sent); err != nil {
			return false, err
		}
	}
	return available[to.index] >= quantity, nil
}

// finishTransfers credits the units that are in transit, since whoever debited
// them may have died. It returns what each segment then has available.
func (s *Shop) finishTransfers(ctx context.Context, l *listing, v survey) ([]int64, error) {
	available := make([]int64, len(v))
	for to, receiver := range v {
		if receiver == nil {
			continue
		}
		available[to] = receiver.available
		for from, sender := range v {
			if sender == nil || sender.sent[to] <= receiver.received[from] {
				continue
			}
			var err error
			if available[to], err = s.count(ctx, l.segments[to], creditScript, from, sender.sent[to]); err != nil {
				return nil, err
			}
		}
	}
	return available, nil
}
