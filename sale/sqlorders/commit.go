package sqlorders

import (
	"context"
	"errors"
	"slices"

	"github.com/holdfast-lock/holdfast/internal/sql/sqldialect"
	"github.com/holdfast-lock/holdfast/sale"
)

// errNotStored rolls back a commit that does not follow from what the tables have.
var errNotStored = errors.New("the commit does not follow the stored log")

// Store makes the Store a [sale.Archive]. A shop calls it.
func (s *Store) Store(ctx context.Context, c *sale.Commit) (result sale.CommitResult, err error) {
	readOnly := len(c.Logs) == 1 && c.Logs[0].From == c.Logs[0].To
	if !readOnly {
		if result, err = s.write(ctx, c); !errors.Is(err, errNotStored) {
			return result, err
		}
	}
	if len(c.Logs) == 0 {
		return sale.CommitResult{}, nil
	}
	err = s.use(ctx, func(t tables) (err error) {
		result, err = t.findLog(ctx, c)
		return err
	})
	result.Stored = readOnly && result.Epoch == c.Epoch && result.Log == c.Logs[0].From
	return result, err
}

// write first tries the quick way, in which any refused order fails the commit.
func (s *Store) write(ctx context.Context, c *sale.Commit) (result sale.CommitResult, err error) {
	orders := ordersOf(c.Changes)
	mayExist := !allNew(orders)
	if mayExist {
		orders = latestOf(orders)
	}
	attempt := func(writeOrders func(tables) error) error {
		return s.transact(ctx, c.Sale.ID, func(t tables) error { return t.commit(ctx, c, func() error { return writeOrders(t) }) })
	}
	if !c.Recounted {
		if n := s.database.Known(); n != nil && n.Dialect == sqldialect.Postgres && onlyOrders(c) {
			err = s.use(ctx, func(t tables) error { return t.commitInOneStatement(ctx, c, orders, mayExist) })
		} else {
			err = attempt(func(t tables) error { return t.writeOrders(ctx, orders, mayExist) })
		}
		if err == nil || errors.Is(err, errNotStored) || errors.Is(err, sale.ErrUnavailable) || ctx.Err() != nil {
			return sale.CommitResult{Stored: err == nil}, err
		}
	}
	orders = latestOf(orders)
	err = attempt(func(t tables) error {
		result.Refused = map[string]error{}
		return t.writeOrPark(ctx, c.Sale, orders, result.Refused)
	})
	result.Stored = err == nil
	return result, err
}

// commit writes everything, the orders through writeOrders.
func (t tables) commit(ctx context.Context, c *sale.Commit, writeOrders func() error) error {
	for _, log := range c.Logs {
		if moved, err := t.changeOne(ctx, advanceLog, advanceArgs(c, log)...); !moved {
			return orNotStored(err)
		}
	}
	for _, change := range c.Changes {
		var err error
		if change.Restock != nil {
			err = t.saveRestock(ctx, c.Sale, change.Restock)
		} else if change.Change != nil && len(c.Logs) == 0 { // no Claim has added the sale
			err = t.insertSale(ctx, change.Change, "")
		}
		if err == nil && change.Change != nil {
			err = t.saveSettings(ctx, change.Change)
		}
		if err != nil {
			return err
		}
	}
	if err := t.count(ctx, c); err != nil {
		return err
	}
	if err := writeOrders(); err != nil {
		return err
	}
	return t.appendToFeed(ctx, c.Sale, c.Changes)
}

func orNotStored(err error) error {
	if err == nil {
		return errNotStored
	}
	return err
}

const addToCounts = "UPDATE {schema}holdfast_sales SET total = total + ?, taken = taken + ?" + whereSale

// count keeps the sale's figures. A commit that would oversell is not stored, so the shop recounts.
func (t tables) count(ctx context.Context, c *sale.Commit) error {
	args := []any{c.Total, c.Taken, c.Sale.ID, c.Sale.Incarnation}
	switch {
	case c.Recounted:
		return t.exec(ctx, "UPDATE {schema}holdfast_sales SET total = ?, taken = ?"+whereSale, args...)
	case c.Total == 0 && c.Taken == 0:
		return nil
	}
	if counted, err := t.changeOne(ctx, addToCounts+" AND total - taken >= ?", append(args, c.Taken-c.Total)...); !counted {
		return orNotStored(err)
	}
	return nil
}

func onlyOrders(c *sale.Commit) bool {
	return len(c.Logs) == 1 && len(c.Changes) > 0 && !slices.ContainsFunc(c.Changes, func(e sale.Event) bool { return e.Order == nil })
}

// commitInOneStatement is commit for the orders of a live sale in PostgreSQL. It takes one
// round trip in place of seven, and no lock outlasts it if this process freezes.
func (t tables) commitInOneStatement(ctx context.Context, c *sale.Commit, orders []*sale.Order, mayExist bool) error {
	const ifMoved = "EXISTS (SELECT FROM moved)"
	insert, columns := t.insertArrays(orders, " WHERE "+ifMoved, mayExist)
	counted, err := t.changeOne(ctx, "WITH moved AS ("+advanceLog+" RETURNING 1), "+
		"fed AS ("+insertEvents+"SELECT ?::text, ?::text, ?::bytea FROM moved), "+
		"written AS ("+insert+") "+addToCounts+" AND "+ifMoved,
		slices.Concat(advanceArgs(c, c.Logs[0]), []any{c.Sale.ID, c.Sale.Incarnation, encodeChanges(c.Sale, c.Changes)},
			columns, []any{c.Total, c.Taken, c.Sale.ID, c.Sale.Incarnation})...)
	if !counted {
		return orNotStored(err)
	}
	return nil
}

func ordersOf(changes []sale.Event) []*sale.Order {
	orders := make([]*sale.Order, 0, len(changes))
	for _, change := range changes {
		if change.Order != nil {
			orders = append(orders, change.Order)
		}
	}
	return orders
}

// latestOf keeps each order once, as it is after its last change.
func latestOf(orders []*sale.Order) []*sale.Order {
	places, latest := make(map[string]int, len(orders)), orders[:0]
	for _, order := range orders {
		if at, seen := places[order.ID]; seen {
			latest[at] = order
		} else {
			places[order.ID], latest = len(latest), append(latest, order)
		}
	}
	return latest
}

// allNew guesses that no order has a row yet, since a plain INSERT is quicker. A wrong
// guess costs a second attempt.
func allNew(orders []*sale.Order) bool {
	return !slices.ContainsFunc(orders, func(o *sale.Order) bool {
		return !o.Updated.Equal(o.Created) || o.Refunded > 0 || o.State != sale.Held && !o.Expires.IsZero()
	})
}
