package sale

import (
	"context"
	"slices"
)

// Phase says whether a sale takes purchases.
type Phase string

// The phases of a sale. An open sale may be sold out.
const (
	Scheduled Phase = "scheduled"
	Open      Phase = "open"
	Paused    Phase = "paused"
	Ended     Phase = "ended"
	// Barred is a sale that was created in the place of one that Redis had lost. It
	// never sells: see [Shop.Guard].
	Barred Phase = "barred"
)

// Status is a sale's figures. Total = Available + Held + Sold.
type Status struct {
	Info
	Phase                        Phase
	Total, Available, Held, Sold int64
	// Orders counts the orders in any state.
	Orders int64
	// Groups has, for each consumer group, the events that it has yet to acknowledge.
	Groups map[string]int64
	// Backlog is the largest of those, or all events if no group has joined.
	Backlog int64
	// Parked counts the events that were set aside. See [Shop.Parked].
	Parked int64
}

// Status expires due holds and returns the sale's figures.
func (s *Shop) Status(ctx context.Context, id string) (status Status, err error) {
	err = s.withSale(ctx, id, func(l *listing) (err error) {
		status, err = s.status(ctx, l)
		return err
	})
	return status, err
}

func (s *Shop) status(ctx context.Context, l *listing) (Status, error) {
	v, err := s.survey(ctx, l)
	// A unit can be seen both before it returns to one segment and after another sells it.
	for returned := int64(-1); err == nil && v.free() < 0 && v.returned() != returned; {
		returned = v.returned()
		v, err = s.survey(ctx, l)
	}
	if err != nil {
		return Status{}, err
	}
	return v.status(), nil
}

func (v survey) status() Status {
	status := Status{
		Info: v[0].info, Phase: v.phase(), Total: v[0].total, Available: v.free(), Held: v.held(), Sold: v.sold(),
		Groups: map[string]int64{},
	}
	for _, t := range v {
		status.Orders += t.orders
		status.Parked += t.parked
		for group := range t.backlogs {
			status.Groups[group] = 0
		}
	}
	if len(status.Groups) == 0 && status.Orders > 0 {
		status.Backlog = v.events()
	}
	for group := range status.Groups {
		status.Groups[group] = v.backlog(group)
		status.Backlog = max(status.Backlog, status.Groups[group])
	}
	return status
}

func (v survey) backlog(group string) int64 {
	return v.sum(func(t *tally) int64 {
		if backlog, joined := t.backlogs[group]; joined {
			return backlog
		}
		return t.events
	})
}

func (v survey) phase() Phase {
	anyGate := func(phase Phase) bool {
		return slices.ContainsFunc(v, func(t *tally) bool { return t.gate == string(phase) })
	}
	switch home := v[0]; {
	case anyGate(Barred):
		return Barred
	case anyGate(Ended) || !home.info.Closes.IsZero() && !home.now.Before(home.info.Closes):
		return Ended
	case anyGate(Paused):
		return Paused
	case home.now.Before(home.info.Opens):
		return Scheduled
	default:
		return Open
	}
}
