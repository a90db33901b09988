package sale

import (
	"context"
	"maps"
	"slices"
	"strings"
)

// ParkedEvent is an event that a group could not record.
type ParkedEvent struct {
	Group  string
	Reason string
	// Order is zero if the event cannot be read.
	Order Order
}

// Parked lists the events that workers have set aside.
func (s *Shop) Parked(ctx context.Context, id string) ([]ParkedEvent, error) {
	var events []ParkedEvent
	err := s.withSale(ctx, id, func(l *listing) error {
		events = nil
		return s.eachParked(ctx, l, func(_ *segment, _ string, event ParkedEvent) error {
			events = append(events, event)
			return nil
		})
	})
	return events, err
}

// ReplayParked offers each parked event to its group again, and says how many there were.
func (s *Shop) ReplayParked(ctx context.Context, id string) (int, error) {
	return s.unpark(ctx, id, "replay")
}

// DropParked forgets the parked events, and says how many there were. Their orders stay in Redis.
func (s *Shop) DropParked(ctx context.Context, id string) (int, error) {
	return s.unpark(ctx, id, "drop")
}

func (s *Shop) unpark(ctx context.Context, id, verb string) (int, error) {
	total := 0
	err := s.withSale(ctx, id, func(l *listing) error {
		return s.eachParked(ctx, l, func(g *segment, field string, event ParkedEvent) error {
			n, err := s.count(ctx, g, regroupScript, event.Group, verb, field)
			total += int(n)
			return err
		})
	})
	return total, err
}

func (s *Shop) eachParked(ctx context.Context, l *listing, f func(g *segment, field string, event ParkedEvent) error) error {
	for _, g := range l.segments {
		parked := map[string]string{}
		if err := s.scan(ctx, g, "parked", func(field, value string) { parked[field] = value }); err != nil {
			return err
		}
		for _, field := range slices.Sorted(maps.Keys(parked)) {
			group, _, _ := strings.Cut(field, " ")
			reason, event, _ := strings.Cut(parked[field], "\n")
			token, record, _ := strings.Cut(event, "\x00")
			order, _, _ := g.decodeOrder(token, record) // the reason says so if it is unreadable
			if err := f(g, field, ParkedEvent{Group: group, Reason: reason, Order: order}); err != nil {
				return err
			}
		}
	}
	return nil
}
