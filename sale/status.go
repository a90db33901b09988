package sale

import (
	"context"
	"errors"
	"slices"
	"time"
)

// Phase says whether a sale takes purchases.
type Phase string

// The phases of a sale. An open sale may be sold out.
const (
	Scheduled Phase = "scheduled"
	Open      Phase = "open"
	Paused    Phase = "paused"
	Ended     Phase = "ended"
	// Recovering is a sale that is being loaded from the database. It goes on by itself.
	Recovering Phase = "recovering"
	// Halted is a sale that may have lost orders which no database has, as after a restart
	// of Redis. It waits for [Shop.Resume].
	Halted Phase = "halted"
)

// Status is a sale's figures. Total = Available + Held + Sold. That of a sale that is
// [Recovering] has only the id.
type Status struct {
	Info
	Phase                        Phase
	Total, Available, Held, Sold int64
	// WrittenOff is the units that were refunded and not put back on sale. They have left Total.
	WrittenOff int64
	// ByItem has the figures of each item.
	ByItem []ItemStatus
	// Orders counts the orders in any state.
	Orders int64
	// Database is set if the sale has one.
	Database bool
	// Groups has, for each consumer group, the events that it has yet to acknowledge.
	Groups map[string]int64
	// Backlog is the largest of those, or all events if no group has joined.
	Backlog int64
	// Parked counts the events that were set aside. See [Shop.Parked].
	Parked int64
}

// ItemStatus is the figures of one item.
type ItemStatus struct {
	Item
	Total, Available, Held, Sold, WrittenOff int64
}

// Status expires due holds and returns the sale's figures.
func (s *Shop) Status(ctx context.Context, id string) (status Status, err error) {
	const waitForRecovery = time.Second
	start := time.Now()
	err = s.retry(ctx, func() (err error) {
		status, err = s.tryStatus(ctx, id)
		if errors.Is(err, ErrRecovering) && time.Since(start) >= min(waitForRecovery, s.patience) {
			status, err = Status{Info: Info{Spec: Spec{ID: id}}, Phase: Recovering}, nil
		}
		return err
	})
	return status, err
}

func (s *Shop) tryStatus(ctx context.Context, id string) (status Status, err error) {
	if s.knownHandle(id) == nil {
		// Looking a plain sale up has read all that there is to know.
		h, home, err := s.lookUp(ctx, id)
		if err != nil {
			return Status{}, err
		}
		if len(h.segments) == 1 && h.home().checkServer(home.server, home.presentServer) == nil {
			return summaries{home}.status(), nil
		}
	}
	err = s.trySale(ctx, id, func(h *handle) (err error) {
		status, err = s.status(ctx, h)
		return err
	})
	return status, err
}

func (s *Shop) status(ctx context.Context, h *handle) (Status, error) {
	all, err := h.allSummaries(ctx)
	// A unit can be seen both before it returns to one segment and after another sells it.
	for returned := int64(-1); err == nil && all.free() < 0 && all.returned() != returned; {
		returned = all.returned()
		all, err = h.allSummaries(ctx)
	}
	if err == nil {
		err = h.catchUpSettings(ctx, all)
	}
	if err != nil {
		return Status{}, err
	}
	return all.status(), nil
}

// StatusResult is a sale's status, or its id and why it cannot be read.
type StatusResult struct {
	Status
	Err error
}

// Statuses is Status for many sales in a few round trips. With no ids it reads all
// sales, sorted. It fails only if it cannot list them.
func (s *Shop) Statuses(ctx context.Context, ids ...string) (results []StatusResult, err error) {
	const atOnce = 1024
	listed := len(ids) == 0
	if listed {
		if ids, err = s.Sales(ctx); err != nil {
			return nil, err
		}
	}
	results = make([]StatusResult, len(ids))
	eachOf(ids, atOnce, func(i int, id string) error {
		results[i].Status, results[i].Err = s.Status(ctx, id)
		results[i].ID = id
		return nil
	})
	return slices.DeleteFunc(results, func(r StatusResult) bool { return listed && errors.Is(r.Err, ErrUnknownSale) }), nil
}

func (all summaries) status() Status {
	home := all[0]
	status := Status{
		Info: home.settings.Info, Phase: all.phase(), Database: home.database, Groups: map[string]int64{},
		Total: all.total(), Available: all.free(), Held: all.held(), Sold: all.sold(), WrittenOff: all.writtenOff(),
	}
	status.Items = slices.Clone(status.Items)
	for i, item := range status.Items {
		c := home.items[i]
		status.ByItem = append(status.ByItem, ItemStatus{item, c.available + c.held + c.sold, c.available, c.held, c.sold, c.writtenOff})
	}
	for _, t := range all {
		status.Orders += t.orders
		status.Parked += t.parked
		for group := range t.backlogs {
			status.Groups[group] = 0
		}
	}
	if len(status.Groups) == 0 && status.Orders > 0 {
		status.Backlog = all.events()
	}
	for group := range status.Groups {
		status.Groups[group] = all.backlog(group)
		status.Backlog = max(status.Backlog, status.Groups[group])
	}
	return status
}

func (all summaries) backlog(group string) int64 {
	return all.sum(func(t *summary) int64 {
		if backlog, joined := t.backlogs[group]; joined {
			return backlog
		}
		return t.events
	})
}

func (all summaries) phase() Phase {
	switch s, now := &all[0].settings, all[0].now; {
	case s.unsealedStage() == StageEnded || !s.Closes.IsZero() && !now.Before(s.Closes):
		return Ended
	case s.unsealedStage() == StageHalted:
		return Halted
	case s.unsealedStage() == StagePaused:
		return Paused
	case now.Before(s.Opens):
		return Scheduled
	default:
		return Open
	}
}
