package sale

import (
	"context"
	"fmt"
	"slices"
	"strings"
)

// fillSize is how many fields one script writes, and how many holds share a member.
const fillSize, holdsPerMember = 500, 128

// write gives the segments their contents, and starts them.
func (l *loading) write(ctx context.Context, h *handle, plan loadPlan) error {
	if plan.settings.Stage.gone() {
		return l.removeFrom(ctx, 0)
	}
	finishes := make([][]any, len(h.segments))
	err := each(h.segments, func(i int, g *segment) (err error) {
		finishes[i], err = l.fill(ctx, g, plan)
		return err
	})
	if err == nil {
		err = l.shop.catalogAdd(ctx, plan.settings.Info)
	}
	if err == nil {
		err = outwaitReadLeases(ctx, plan.claimed)
	}
	// Nobody learns the epoch before the home is started, so it goes last.
	for i, finish := range slices.Backward(finishes) {
		if err == nil {
			err = l.step(ctx, i, !h.database, finish...)
		}
	}
	if err == nil {
		err = h.park(ctx, plan.image.refused)
	}
	return err
}

// fill writes one segment, and returns the arguments that finish it.
func (l *loading) fill(ctx context.Context, g *segment, plan loadPlan) ([]any, error) {
	image := plan.image.segments[g.index]
	// Without a database the orders hash is the only copy, so it stays.
	keepOrders := !g.handle.database
	if err := l.step(ctx, g.index, false, l.resetArgs(g, plan, keepOrders)...); err != nil {
		return nil, err
	}
	var orders, buyers, holds []any
	if !keepOrders {
		for _, order := range image.orders {
			orders = append(orders, tokenOf(order.ID), g.recordOf(*order))
		}
		for _, restock := range image.restocks {
			orders = append(orders, restockFieldPrefix+restock.Key, g.items.restockRecord(restock))
		}
	}
	for name, buyer := range image.buyers {
		latest := len(buyer.tokens) - 1
		buyers = append(buyers, name, string(g.items.appendAmount([]byte(buyer.tokens[latest]), buyer.units, buyer.items)))
		for i, earlier := range buyer.tokens[:latest] {
			buyers = append(buyers, previousFieldPrefix+buyer.tokens[i+1], earlier)
		}
	}
	for deadline, tokens := range image.holds {
		for member := range slices.Chunk(tokens, holdsPerMember) {
			holds = append(holds, deadline, strings.Join(member, ""))
		}
	}
	for name, fields := range map[string][]any{"orders": orders, "buyers": buyers, "holds": holds} {
		for page := range slices.Chunk(fields, 2*fillSize) {
			if err := l.step(ctx, g.index, false, append([]any{"fill", name}, page...)...); err != nil {
				return nil, err
			}
		}
	}
	return []any{"finish", string(plan.settings.Stage), len(orders) / 2, len(buyers) / 2, len(holds) / 2}, nil
}

func (l *loading) resetArgs(g *segment, plan loadPlan, keepOrders bool) []any {
	image, log := plan.image.segments[g.index], plan.logs[g.index]
	events := len(image.orders) + len(image.restocks)
	// The free units are dealt out afresh, so transfers start from nothing. The home bears a shortfall.
	free, n := plan.image.free(), int64(len(plan.image.segments))
	available := (max(free, 0) + n - 1 - int64(g.index)) / n
	if g.index == 0 {
		available += min(free, 0)
	}
	args := append([]any{
		"reset", keepOrders, log.Index, log.Mark, "server", l.before[g.index].presentServer, "total", plan.image.stocked,
		"available", available, "held", image.held, "sold", image.sold, "written_off", image.writtenOff,
		"orders", len(image.orders), "events", events,
	}, plan.settings.stateFields()...)
	if g.handle.database {
		args = append(args, "database", "1", "stored", log.Index, "stored_mark", log.Mark, "stored_events", events)
	}
	for i, c := range plan.image.items {
		args = append(args, fmt.Sprint("item:", i), fmt.Sprintf(itemFormat, c.available, c.held, c.sold, c.writtenOff))
	}
	return args
}
