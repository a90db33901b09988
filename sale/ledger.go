package sale

import (
	"cmp"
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
		if strings.HasPrefix(record, ticketPrefix) {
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
	return cmp.Or(s.checkBuyers(ctx, g, bought, ledger), s.checkHolds(ctx, g, deadlines, ledger))
}

// checkBuyers compares each buyer's count with the orders. Absent means zero.
func (s *Shop) checkBuyers(ctx context.Context, g *segment, bought map[string]int64, ledger *Ledger) error {
	missing := maps.Clone(bought)
	err := s.scan(ctx, g, "buyers", func(buyer, units string) {
		delete(missing, buyer)
		if units != strconv.FormatInt(bought[buyer], 10) {
			ledger.fault("the buyers of segment %d have %s for %q, but the orders say %d", g.index, units, buyer, bought[buyer])
		}
	})
	for buyer := range missing {
		ledger.fault("the buyers of segment %d lack %q", g.index, buyer)
	}
	return err
}

// checkHolds proves that each held order will be looked at when it is due. It uses up deadlines.
func (s *Shop) checkHolds(ctx context.Context, g *segment, deadlines map[string]int64, ledger *Ledger) error {
	err := s.scan(ctx, g, "holds", func(tokens, score string) {
		due, _ := strconv.ParseFloat(score, 64) // zero matches no deadline
		for ; len(tokens) >= tokenLength; tokens = tokens[tokenLength:] {
			if token := tokens[:tokenLength]; deadlines[token] == int64(due) {
				delete(deadlines, token)
			}
		}
	})
	for token := range deadlines {
		ledger.fault("the holds of segment %d lack %q at its time of expiry", g.index, token)
	}
	return err
}
