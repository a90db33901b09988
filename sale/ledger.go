package sale

import (
	"context"
	"fmt"
	"maps"
	"strconv"
	"strings"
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
// and that no buyer is over the limit.
func (s *Shop) Ledger(ctx context.Context, id string) (Ledger, error) {
	var ledger Ledger
	err := s.withSale(ctx, id, func(l *listing) error {
		before, err := s.survey(ctx, l)
		if err != nil {
			return err
		}
		ledger = Ledger{Status: before.status()}
		ledger.Orders = make(map[string]Order, ledger.Status.Orders)
		for i, g := range l.segments {
			if err := s.recount(ctx, g, before[i], &ledger); err != nil {
				return err
			}
		}
		after, err := s.survey(ctx, l)
		if err != nil {
			return err
		}
		ledger.checkStock(before)
		if ledger.Quiet = before.sameAs(after); !ledger.Quiet {
			ledger.Faults = nil
		}
		return nil
	})
	return ledger, err
}

func (v survey) sameAs(later survey) bool {
	for i, t := range v {
		if t.events != later[i].events || !maps.Equal(t.sent, later[i].sent) || !maps.Equal(t.received, later[i].received) {
			return false
		}
	}
	return true
}

func (l *Ledger) fault(format string, args ...any) {
	l.Faults = append(l.Faults, fmt.Sprintf(format, args...))
}

// checkStock proves Total = Available + Held + Sold from the segments' own counts
// of available units, which Status does not use.
func (l *Ledger) checkStock(v survey) {
	var available int64
	for to, t := range v {
		if available += t.available; t.available < 0 {
			l.fault("segment %d has %d units available", to, t.available)
		}
		for from, sender := range v {
			inTransit := sender.sent[to] - t.received[from]
			if available += inTransit; inTransit < 0 {
				l.fault("segment %d received %d units more than segment %d sent", to, -inTransit, from)
			}
		}
	}
	if available != v.free() {
		l.fault("the total is %d, but %d units are available, %d held and %d sold", v[0].total, available, v.held(), v.sold())
	}
}

// recount adds a segment's orders to the ledger and checks its other keys against them.
func (s *Shop) recount(ctx context.Context, g *segment, t *tally, ledger *Ledger) error {
	var orders int64
	units, bought, deadlines, restocks := map[State]int64{}, map[string]int64{}, map[string]int64{}, map[string]int64{}
	err := s.scan(ctx, g, "orders", func(field, record string) {
		if restock, ok := decodeRestock(field, record); ok {
			restocks[restock.Key] = restock.Units
			return
		}
		if strings.HasPrefix(record, voidRecordPrefix) {
			return
		}
		order, _, err := g.decodeOrder(field, record)
		if err != nil {
			ledger.fault("%v", err)
			return
		}
		if _, seen := ledger.Orders[order.ID]; seen {
			return
		}
		ledger.Orders[order.ID] = order
		orders++
		units[order.State] += order.Quantity
		if order.State.TakesStock() && t.info.PerBuyer > 0 {
			bought[order.Buyer] += order.Quantity
		}
		if order.State == Held {
			deadlines[field] = millisOf(order.Expires)
		}
	})
	if err != nil {
		return err
	}
	if orders != t.orders || units[Held] != t.held || units[Sold] != t.sold {
		ledger.fault("segment %d counts %d orders, %d units held and %d sold, but its orders add up to %d, %d and %d",
			g.index, t.orders, t.held, t.sold, orders, units[Held], units[Sold])
	}
	stock := t.info.Stock
	for _, added := range restocks {
		stock += added
	}
	if g.index == 0 && stock != t.total {
		ledger.fault("the total is %d, but the stock and restocks add up to %d", t.total, stock)
	}
	for buyer, n := range bought {
		if n > t.info.PerBuyer {
			ledger.fault("the buyer %q has %d units, over the limit of %d", buyer, n, t.info.PerBuyer)
		}
	}
	if err := s.compare(ctx, g, "buyers", bought, ledger); err != nil {
		return err
	}
	return s.compare(ctx, g, "holds", deadlines, ledger)
}

// compare checks a key of numbers against what the orders imply. Absent means zero.
func (s *Shop) compare(ctx context.Context, g *segment, key string, implied map[string]int64, ledger *Ledger) error {
	missing := maps.Clone(implied)
	err := s.scan(ctx, g, key, func(field, value string) {
		delete(missing, field)
		if n, err := strconv.ParseFloat(value, 64); err != nil || int64(n) != implied[field] {
			ledger.fault("the %s of segment %d have %s for %q, but the orders say %d", key, g.index, value, field, implied[field])
		}
	})
	for field := range missing {
		ledger.fault("the %s of segment %d lack %q", key, g.index, field)
	}
	return err
}
