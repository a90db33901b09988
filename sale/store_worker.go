package sale

import (
	"context"
	"errors"
	"time"
)

// Work looks after the sales for the database, until ctx ends or the Shop is closed. It
// stores the changes that no caller is waiting to store, such as expiries and those of
// shops without a database, and brings back the sales that Redis has lost before anyone
// asks for them. Of the options only [OnlySales] applies. Any number of processes may run it.
func (s *Shop) Work(ctx context.Context, options ...ConsumeOption) error {
	c, err := s.newConsumer(DatabaseGroup, options)
	if err != nil {
		return err
	}
	if !s.hasDatabase() {
		return ErrNoDatabase
	}
	// The delay keeps workers out of the way of a live sale, whose buyers store their own orders.
	w := watcher{shop: s, group: DatabaseGroup, only: c.only, storedDelay: time.Second, visit: s.storeLogs}
	return w.run(ctx)
}

// storeLogs is a worker's visit to a sale.
func (s *Shop) storeLogs(ctx context.Context, id string) (v visit, err error) {
	err = s.withSaleOnce(ctx, id, func(h *handle) error {
		all, unread := h.allSummaries(ctx)
		// The segments that answer are stored although another is down, since buyers may be waiting.
		err := each(h.segments, func(i int, g *segment) error {
			if all[i] == nil {
				return nil
			}
			return g.awaitComparison(all[i].head).wait(ctx)
		})
		if unread != nil {
			return unread
		}
		status := all.status()
		v = visit{next: never, parked: status.Parked}
		// In an outage, idle sales are left to the sweep. Retrying a thousand would flood both servers.
		if waiting := status.Groups[DatabaseGroup]; err != nil && (waiting > 0 || !errors.As(err, new(databaseError))) {
			v.waiting = waiting
			return err
		}
		if all[0].stage == StageSealed {
			v.next = time.Second
			return errSealed // so that a seal that has lapsed is lifted
		}
		for _, t := range all {
			if !t.nextDeadline.IsZero() {
				v.next = sooner(v.next, max(t.nextDeadline.Sub(t.now), shortestPause))
			}
		}
		return h.catchUpSettings(ctx, all)
	})
	if errors.Is(err, errSealed) {
		return v, nil
	}
	return v, err
}

// withSaleOnce is withSale for a watcher, which has its own way to wait out a failure.
func (s *Shop) withSaleOnce(ctx context.Context, id string, f func(*handle) error) (err error) {
	interrupted := s.retry(ctx, func() error {
		if err = s.trySale(ctx, id, f); errors.Is(err, errAgain) {
			return err
		}
		return nil
	})
	if interrupted != nil {
		return interrupted
	}
	return err
}

func sooner(a, b time.Duration) time.Duration {
	if a == never || b == never {
		return max(a, b)
	}
	return min(a, b)
}
