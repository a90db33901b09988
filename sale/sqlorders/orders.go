package sqlorders

import (
	"cmp"
	"context"
	"database/sql"
	"fmt"
	"slices"

	"github.com/holdfast-lock/holdfast/sale"
)

const (
	orderColumns = "id, sale, buyer, quantity, state, meta, created_at, updated_at, expires_at, items, refunded, refunds"
	insertOrders = "INSERT INTO {schema}holdfast_orders (" + orderColumns + ") "
	// inSale is a range of the primary key, so the orders need no other index.
	inSale = " WHERE id > ? AND id < ?"
)

func idRange(info sale.Info) []any { return []any{info.OrderIDPrefix(), info.OrderIDPrefix() + "~"} }

// Load makes the Store a [sale.Archive]. A shop calls it.
func (s *Store) Load(ctx context.Context, info sale.Info) (orders []sale.Order, restocks []sale.Restock, err error) {
	err = s.use(ctx, func(t tables) (err error) {
		if restocks, err = t.restocks(ctx, info); err == nil {
			orders, err = t.ordersAndParked(ctx, info, inSale, idRange(info)...)
		}
		return err
	})
	return orders, restocks, err
}

// Order makes the Store a [sale.Archive]. A shop calls it.
func (s *Store) Order(ctx context.Context, info sale.Info, id string) (order sale.Order, err error) {
	err = s.use(ctx, func(t tables) (err error) {
		order, err = t.order(ctx, info, id)
		return err
	})
	return order, err
}

// Amend makes the Store a [sale.Archive]. A shop calls it.
func (s *Store) Amend(ctx context.Context, info sale.Info, id string, change func(sale.Order) (sale.Order, error)) (order sale.Order, err error) {
	err = s.transact(ctx, info.ID, func(t tables) error {
		// Locking the sale's row puts the refunds of its orders in a line.
		if err := t.exec(ctx, addToCounts, 0, 0, info.ID, info.Incarnation); err != nil {
			return err
		}
		before, err := t.order(ctx, info, id)
		if err != nil {
			return err
		}
		if order, err = change(before); err != nil || !order.Supersedes(before) {
			return err
		}
		c := &sale.Commit{
			Sale: info, Changes: []sale.Event{{Order: &order}},
			Taken: order.Taken() - before.Taken(), Total: before.WrittenOff() - order.WrittenOff(),
		}
		return t.commit(ctx, c, func() error { return t.writeOrPark(ctx, info, []*sale.Order{&order}, map[string]error{}) })
	})
	return order, err
}

func (t tables) order(ctx context.Context, info sale.Info, id string) (sale.Order, error) {
	found, err := t.ordersAndParked(ctx, info, " WHERE id = ?", id)
	if err != nil || len(found) == 0 {
		return sale.Order{}, cmp.Or(err, fmt.Errorf("%w: %q", sale.ErrUnknownOrder, id))
	}
	return found[0], nil
}

func (t tables) orders(ctx context.Context, condition string, args ...any) ([]sale.Order, error) {
	scan := func(row *sql.Rows, o *sale.Order) error {
		var created, updated, expires millis
		var items, refunds string
		err := row.Scan(&o.ID, &o.Sale, &o.Buyer, &o.Quantity, (*string)(&o.State), &o.Meta, &items, &o.Refunded, &refunds, &created, &updated, &expires)
		o.Created, o.Updated, o.Expires = created.time(), updated.time(), expires.time()
		if o.State == sale.Refunded {
			o.Refunded = o.Quantity // a row of version 1 does not say so
		}
		return cmp.Or(err, parseJSON(items, &o.Items), parseJSON(refunds, &o.Refunds))
	}
	return query(ctx, t, scan, "SELECT id, sale, buyer, quantity, state, meta, COALESCE(items, ''), refunded, COALESCE(refunds, '')"+
		t.timeColumns("created_at", "updated_at", "expires_at")+" FROM {schema}holdfast_orders"+condition, args...)
}

// ordersAndParked returns each order at its latest, whichever table has that.
func (t tables) ordersAndParked(ctx context.Context, info sale.Info, condition string, args ...any) ([]sale.Order, error) {
	orders, err := t.orders(ctx, condition, args...)
	if err != nil {
		return nil, err
	}
	parked, err := query(ctx, t, scanValue[[]byte], "SELECT encoded FROM {schema}holdfast_parked_orders"+condition, args...)
	if err != nil || len(parked) == 0 {
		return orders, err
	}
	places := make(map[string]int, len(orders))
	for i := range orders {
		places[orders[i].ID] = i
	}
	changes, err := decodeChanges(info, slices.Concat(parked...))
	for _, change := range changes {
		if at, known := places[change.Order.ID]; !known {
			orders = append(orders, *change.Order)
		} else if change.Order.Supersedes(orders[at]) {
			orders[at] = *change.Order
		}
	}
	return orders, err
}
