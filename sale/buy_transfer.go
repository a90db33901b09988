package sale

import (
	"cmp"
	"context"
	"slices"
	"time"
)

// shortageLife is how long a proof of a shortage refuses purchases without a new count.
// It is half of the time for which a returned unit may go unnoticed.
const shortageLife = 50 * time.Millisecond

// shortage is proof that at some moment after since, at most free units were free.
type shortage struct {
	free, held int64
	since      time.Time
}

// refuses reports whether the proof settles a call that began at start.
func (p *shortage) refuses(quantity int64, start time.Time) bool {
	return p != nil && p.free < quantity && start.Sub(p.since) <= shortageLife
}

func (p *shortage) refusal() error {
	if p.free > 0 {
		return ErrNotEnough
	}
	return ErrSoldOut
}

// replenish moves stock into a segment that lacked quantity units, or proves that
// the whole sale lacks them. It does nothing if another call has tried since the
// segment had seen that many refills.
func (h *handle) replenish(ctx context.Context, g *segment, quantity int64, refills uint64) error {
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

	first, err := h.allSummaries(ctx)
	if err != nil || first.free() >= quantity {
		// Segments that answer may have enough, although another is down.
		if enough, failure := h.pull(ctx, g, quantity, first); enough || err == nil {
			return failure
		}
		return err
	}
	// A unit that returned behind the first count shows in the second. Between
	// the two, no more were free than the first saw plus all that returned.
	since := time.Now()
	second, err := h.allSummaries(ctx)
	if err != nil {
		return err
	}
	h.shortage.Store(&shortage{free: first.free() + second.returned() - first.returned(), held: second.held(), since: since})
	return nil
}

// gatherUnits calls attempt until it no longer finds g short of quantity units, and
// pulls them in from the other segments in between. It reports false if the whole sale is short.
func (h *handle) gatherUnits(ctx context.Context, g *segment, quantity int64, attempt func() (short bool, err error)) (bool, error) {
	for start := time.Now(); ; {
		proof, refills := h.shortage.Load(), g.refills.Load()
		short, err := attempt()
		if err != nil || !short {
			return err == nil, err
		}
		if len(h.segments) == 1 || proof.refuses(quantity, start) && !proof.since.Before(start) {
			return false, nil
		}
		if err := h.replenish(ctx, g, quantity, refills); err != nil {
			return false, err
		}
	}
}

// pull reports whether the segment got enough for quantity. Others may take it first.
func (h *handle) pull(ctx context.Context, to *segment, quantity int64, all summaries) (bool, error) {
	if all[to.index] == nil {
		return false, nil
	}
	available, err := h.finishTransfers(ctx, all)
	if err != nil {
		return false, err
	}
	donors := slices.Clone(h.segments)
	slices.SortFunc(donors, func(a, b *segment) int { return cmp.Compare(available[b.index], available[a.index]) })
	for _, from := range donors {
		lacking := quantity - available[to.index]
		if lacking <= 0 || from == to || available[from.index] <= 0 {
			continue
		}
		// Taking half keeps the number of transfers logarithmic in the stock.
		if available[to.index], err = transfer(ctx, from, to, max(lacking, available[from.index]/2)); err != nil {
			return false, err
		}
	}
	return available[to.index] >= quantity, nil
}

// transfer moves up to that many units, and any that were in transit. It returns what
// the receiver then has available. The credit follows only once the debit is safe.
func transfer(ctx context.Context, from, to *segment, units int64) (int64, error) {
	sent, err := run[int64](ctx, from, debitScript, to.index, units)
	if err != nil {
		return 0, err
	}
	return run[int64](ctx, to, creditScript, from.index, sent)
}

// finishTransfers credits the units that are in transit, since whoever debited
// them may have died. It returns what each segment then has available.
func (h *handle) finishTransfers(ctx context.Context, all summaries) ([]int64, error) {
	available := make([]int64, len(all))
	for to, receiver := range all {
		if receiver == nil {
			continue
		}
		available[to] = receiver.available
		for from, sender := range all {
			if sender == nil || sender.sent[to] <= receiver.received[from] {
				continue
			}
			var err error
			if available[to], err = transfer(ctx, h.segments[from], h.segments[to], 0); err != nil {
				return nil, err
			}
		}
	}
	return available, nil
}
