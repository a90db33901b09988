package sale

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
)

// Ledger is everything that Redis has of a sale, recounted.
type Ledger struct {
	Status Status
	// Orders has every order by its id.
	Orders map[string]Order
	// Quiet is false if the sale changed while it was read. Nothing is checked then.
	Quiet bool
	// Faults has a line for each way in which the counters and the orders disagree.
	Faults []string
}

// Ledger reads a whole sale, and checks that every unit is in exactly one place
// and that no buyer is over a limit.
func (s *Shop) Ledger(ctx context.Context, id string) (ledger Ledger, err error) {
	err = s.withSale(ctx, id, func(h *handle) error {
		// An audit should not have to wait for a worker. Redis can be read without the database.
		if s.hasDatabase() {
			if err := h.flush(ctx); err != nil && !errors.Is(err, ErrUnavailable) {
				return err
			}
		}
		before, err := h.allSummaries(ctx)
		if err != nil {
			return err
		}
		ledger = Ledger{Status: before.status()}
		if err := ledger.recount(ctx, h, before); err != nil {
			return err
		}
		after, err := h.allSummaries(ctx)
		if err != nil {
			return err
		}
		if ledger.Quiet = slices.EqualFunc(before, after, sameCounts); !ledger.Quiet {
			ledger.Faults = nil
		}
		return nil
	})
	return ledger, err
}

func sameCounts(a, b *summary) bool {
	return a.events == b.events && maps.Equal(a.sent, b.sent) && maps.Equal(a.received, b.received)
}

func (l *Ledger) fault(format string, args ...any) {
	l.Faults = append(l.Faults, fmt.Sprintf(format, args...))
}

// recount works out from the orders what the other keys should hold, and compares them with that.
func (l *Ledger) recount(ctx context.Context, h *handle, all summaries) error {
	var whole contents
	for _, g := range h.segments {
		c, err := g.readContents(ctx)
		if err != nil {
			return err
		}
		for _, err := range c.unreadable {
			l.fault("%v", err)
		}
		whole.orders, whole.restocks = append(whole.orders, c.orders...), append(whole.restocks, c.restocks...)
	}
	l.Orders = make(map[string]Order, len(whole.orders))
	for _, order := range whole.orders {
		l.Orders[order.ID] = order
	}
	image, err := h.imageOf(whole)
	if err != nil {
		l.fault("%v", err)
		return nil
	}
	l.checkStock(all, image)
	for i, g := range h.segments {
		t, want := all[i], &image.segments[i]
		if t.orders != int64(len(want.orders)) || t.held != want.held || t.sold != want.sold || t.writtenOff != want.writtenOff {
			l.fault("segment %d counts %d orders, %d units held, %d sold and %d written off, but its orders add up to %d, %d, %d and %d",
				i, t.orders, t.held, t.sold, t.writtenOff, len(want.orders), want.held, want.sold, want.writtenOff)
		}
		l.checkLimits(&all[0].settings, h.items, want)
		if err := cmp.Or(l.checkBuyers(ctx, g, want), l.checkHolds(ctx, g, want)); err != nil {
			return err
		}
	}
	return nil
}

// checkStock proves Total = Available + Held + Sold from the segments' own counts
// of available units, which Status does not use.
func (l *Ledger) checkStock(all summaries, want *image) {
	var available int64
	for to, t := range all {
		if available += t.available; t.available < 0 {
			l.fault("segment %d has %d units available", to, t.available)
		}
		for from, sender := range all {
			inTransit := sender.sent[to] - t.received[from]
			if available += inTransit; inTransit < 0 {
				l.fault("segment %d received %d units more than segment %d sent", to, -inTransit, from)
			}
		}
	}
	if available != all.free() {
		l.fault("the total is %d, but %d units are available, %d held and %d sold", all.total(), available, all.held(), all.sold())
	}
	if want.stocked != all[0].total {
		l.fault("the total is %d, but the stock and restocks add up to %d", all[0].total, want.stocked)
	}
	for i, item := range want.items {
		if have := all[0].items[i]; have != item || item.available < 0 {
			l.fault("the item %q counts %+v, and its orders add up to %+v", l.Status.Items[i].ID, have, item)
		}
	}
}

func (l *Ledger) checkLimits(settings *Settings, items itemIndex, want *segmentImage) {
	if settings.LimitLowered {
		return // orders from before the edit may rightly be above it
	}
	check := func(buyer string, units, limit int64) {
		if limit > 0 && units > limit {
			l.fault("the buyer %q has %d units, over the limit of %d", buyer, units, limit)
		}
	}
	for name, buyer := range want.buyers {
		check(name, buyer.units, settings.PerBuyer)
		for _, line := range buyer.items {
			check(name, line.Quantity, settings.Items[items.numbers[line.Item]].PerBuyer)
		}
	}
}

// checkBuyers compares each buyer's counts and list with the orders.
func (l *Ledger) checkBuyers(ctx context.Context, g *segment, want *segmentImage) error {
	fields := make(map[string]string, len(want.buyers))
	if err := g.scan(ctx, "buyers", func(field, value string) { fields[field] = value }); err != nil {
		return err
	}
	for name, buyer := range want.buyers {
		value := fields[name]
		delete(fields, name)
		token := value[:min(len(value), tokenLength)]
		units, items, _ := g.items.parseAmount(cmp.Or(value[len(token):], "1"))
		same := units == buyer.units && len(items) == len(buyer.items)
		for _, line := range items {
			same = same && slices.Contains(buyer.items, line)
		}
		var listed []string
		for token != "" {
			link := previousFieldPrefix + token
			listed, token = append(listed, token), fields[link]
			delete(fields, link)
		}
		slices.Sort(listed)
		if slices.Sort(buyer.tokens); !same || !slices.Equal(listed, buyer.tokens) {
			l.fault("the buyers of segment %d have %q and %d orders for %q, but the orders say %d units and %d orders",
				g.index, value, len(listed), name, buyer.units, len(buyer.tokens))
		}
	}
	for field := range fields {
		l.fault("the buyers of segment %d have %q, which no order accounts for", g.index, field)
	}
	return nil
}

// checkHolds proves that each held order will be looked at when it is due.
func (l *Ledger) checkHolds(ctx context.Context, g *segment, want *segmentImage) error {
	deadlines := map[string]int64{}
	for deadline, tokens := range want.holds {
		for _, token := range tokens {
			deadlines[token] = deadline
		}
	}
	err := g.scan(ctx, "holds", func(tokens, score string) {
		due, _ := strconv.ParseFloat(score, 64) // zero matches no deadline
		for ; len(tokens) >= tokenLength; tokens = tokens[tokenLength:] {
			if token := tokens[:tokenLength]; deadlines[token] == int64(due) {
				delete(deadlines, token)
			}
		}
	})
	for token := range deadlines {
		l.fault("the holds of segment %d lack %q at its time of expiry", g.index, token)
	}
	return err
}
