package sale

import (
	"context"
	"fmt"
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
	err := s.withSale(ctx, id, func(h *handle) error {
		events = nil
		return h.eachParked(ctx, func(_ *segment, _ string, event ParkedEvent) error {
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
	err := s.withSale(ctx, id, func(h *handle) error {
		return h.eachParked(ctx, func(g *segment, field string, event ParkedEvent) error {
			n, err := run[int64](ctx, g, changeGroupScript, event.Group, verb, field)
			total += int(n)
			return err
		})
	})
	return total, err
}

func (h *handle) eachParked(ctx context.Context, f func(g *segment, field string, event ParkedEvent) error) error {
	for _, g := range h.segments {
		parked := map[string]string{}
		if err := g.scan(ctx, "parked", func(field, value string) { parked[field] = value }); err != nil {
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

// parkedText is an event as the parked hash has it.
func parkedText(field, record, reason string) string {
	return strings.ReplaceAll(fmt.Sprintf("%.500s", reason), "\n", " ") + "\n" + field + "\x00" + record
}

// refusedOrders returns the orders of a commit that the database has stored apart.
func refusedOrders(commit *Commit, causes map[string]error) (refused []ParkedEvent) {
	if len(causes) == 0 {
		return nil
	}
	for _, change := range commit.Changes {
		if change.Order != nil && causes[change.Order.ID] != nil {
			refused = append(refused, ParkedEvent{DatabaseGroup, causes[change.Order.ID].Error(), *change.Order})
		}
	}
	return refused
}

// park lists for the operator the orders that the database has stored apart.
func (h *handle) park(ctx context.Context, refused []ParkedEvent) error {
	for _, event := range refused {
		g, token := h.segmentOf(event.Order.Buyer), tokenOf(event.Order.ID)
		h.shop.logger.ErrorContext(ctx, "sale: the table of orders refused an order, which is parked", "order", event.Order.ID, "error", event.Reason)
		text := parkedText(token, g.recordOf(event.Order), event.Reason)
		if _, err := answerOf(g.send(ctx, false, changeGroupScript, event.Group, "park", event.Group+" "+token, text)); err != nil {
			return err
		}
	}
	return nil
}
