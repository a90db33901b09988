package sqlorders

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/holdfast-lock/holdfast/internal/sql/sqldialect"
	"github.com/holdfast-lock/holdfast/sale"
)

func (t tables) park(ctx context.Context, info sale.Info, order *sale.Order, cause error) error {
	reason := strings.ToValidUTF8(strings.ReplaceAll(fmt.Sprintf("%.500v", cause), "\x00", ""), "")
	return t.exec(ctx, "INSERT INTO {schema}holdfast_parked_orders (id, reason, encoded) VALUES (?, ?, ?)"+
		t.OnConflict("id")+t.overwrite("reason", "encoded"), order.ID, reason, encodeChanges(info, []sale.Event{{Order: order}}))
}

func (t tables) overwrite(columns ...string) string {
	assignments := make([]string, len(columns))
	for i, column := range columns {
		assignments[i] = column + " = " + t.Inserted(column)
	}
	return strings.Join(assignments, ", ")
}

// onExisting ends the insertion of orders, some of which may have a row.
func (t tables) onExisting(mayExist bool) string {
	if !mayExist {
		return ""
	}
	return t.OnConflict("id") + t.overwrite("state", "updated_at", "expires_at", "refunded", "refunds")
}

// writeOrders writes orders of one sale.
func (t tables) writeOrders(ctx context.Context, orders []*sale.Order, mayExist bool) error {
	// SQLite's drivers bind parameters in quadratic time.
	rowsPerStatement := map[sqldialect.Dialect]int{sqldialect.Postgres: 4096, sqldialect.MySQL: 512, sqldialect.SQLite: 12}[t.Dialect]
	insert := t.insertValues
	if t.Dialect == sqldialect.Postgres {
		insert = func(orders []*sale.Order, mayExist bool) (string, []any) { return t.insertArrays(orders, "", mayExist) }
	}
	write := func(orders []*sale.Order, mayExist bool) error {
		if len(orders) == 0 {
			return nil
		}
		statement, args := insert(orders, mayExist)
		return t.exec(ctx, statement, args...)
	}
	for chunk := range slices.Chunk(orders, rowsPerStatement) {
		// MySQL updates the row that has any unique key in common, so with an index of the
		// user's a new order would overwrite another. Only orders that have a row may do that.
		if mayExist && t.Dialect == sqldialect.MySQL {
			fresh, existing, err := t.splitByRow(ctx, chunk)
			if err == nil {
				err = write(fresh, false)
			}
			if chunk = existing; err != nil {
				return err
			}
		}
		if err := write(chunk, mayExist); err != nil {
			return err
		}
	}
	return nil
}

func (t tables) splitByRow(ctx context.Context, orders []*sale.Order) (fresh, existing []*sale.Order, err error) {
	args := make([]any, len(orders))
	for i, order := range orders {
		args[i] = order.ID
	}
	ids, err := query(ctx, t, scanValue[string], "SELECT id FROM {schema}holdfast_orders WHERE id IN ("+sqldialect.List("?", len(args))+")", args...)
	slices.Sort(ids)
	for _, order := range orders {
		if _, found := slices.BinarySearch(ids, order.ID); found {
			existing = append(existing, order)
		} else {
			fresh = append(fresh, order)
		}
	}
	return fresh, existing, err
}

func (t tables) insertValues(orders []*sale.Order, mayExist bool) (statement string, args []any) {
	orNull := func(text string) any {
		if text == "" {
			return nil
		}
		return text
	}
	args = make([]any, 0, 12*len(orders))
	for _, o := range orders {
		args = append(args, o.ID, o.Sale, o.Buyer, o.Quantity, string(o.State), o.Meta,
			t.timeValue(o.Created), t.timeValue(o.Updated), t.timeValue(o.Expires), orNull(jsonOf(o.Items)), o.Refunded, orNull(jsonOf(o.Refunds)))
	}
	return insertOrders + "VALUES " + sqldialect.List("(?,?,?,?,?,?,?,?,?,?,?,?)", len(orders)) + t.onExisting(mayExist), args
}

// insertArrays sends a parameter for each column, which PostgreSQL takes in far faster
// than one for each value. A column in which all orders agree, as most do in a crowd,
// is sent once.
func (t tables) insertArrays(orders []*sale.Order, condition string, mayExist bool) (statement string, args []any) {
	const moment = "timestamptz 'epoch' + interval '1 millisecond' * "
	var scalars, arrays []any
	var parameters []string
	// column returns the expression for a value. add puts an order's into an array.
	column := func(name, kind string, first any, same func(*sale.Order) bool, add func(*sqldialect.Array, *sale.Order)) string {
		if name != "id" && !slices.ContainsFunc(orders[1:], func(o *sale.Order) bool { return !same(o) }) {
			scalars = append(scalars, first)
			return "?::" + kind
		}
		var array sqldialect.Array
		for _, o := range orders {
			add(&array, o)
		}
		parameters, arrays = append(parameters, "unnest(?::"+kind+"[]) AS "+name), append(arrays, array.String())
		return name
	}
	text := func(name string, of func(*sale.Order) string) string {
		first := of(orders[0])
		return column(name, "text", first, func(o *sale.Order) bool { return of(o) == first },
			func(a *sqldialect.Array, o *sale.Order) { a.Text(of(o)) })
	}
	number := func(name string, of func(*sale.Order) int64) string {
		first := of(orders[0])
		return column(name, "bigint", first, func(o *sale.Order) bool { return of(o) == first },
			func(a *sqldialect.Array, o *sale.Order) { a.Int(of(o)) })
	}
	values := []string{
		text("id", func(o *sale.Order) string { return o.ID }),
		text("sale", func(o *sale.Order) string { return o.Sale }),
		text("buyer", func(o *sale.Order) string { return o.Buyer }),
		number("quantity", func(o *sale.Order) int64 { return o.Quantity }),
		text("state", func(o *sale.Order) string { return string(o.State) }),
		text("meta", func(o *sale.Order) string { return o.Meta }),
		moment + number("created", func(o *sale.Order) int64 { return millisOf(o.Created) }),
		moment + number("updated", func(o *sale.Order) int64 { return millisOf(o.Updated) }),
		moment + "NULLIF(" + number("expires", func(o *sale.Order) int64 { return millisOf(o.Expires) }) + ", 0)",
		"NULLIF(" + text("items", itemsText()) + ", '')",
		number("refunded", func(o *sale.Order) int64 { return o.Refunded }),
		"NULLIF(" + text("refunds", func(o *sale.Order) string { return jsonOf(o.Refunds) }) + ", '')",
	}
	return insertOrders + "SELECT " + strings.Join(values, ", ") + " FROM (SELECT " + strings.Join(parameters, ", ") + ") AS o" +
		condition + t.onExisting(mayExist), append(scalars, arrays...)
}

// itemsText returns a function that encodes an order's items, once for a run of equal ones.
func itemsText() func(*sale.Order) string {
	var last []sale.Line
	var text string
	return func(o *sale.Order) string {
		if !slices.Equal(o.Items, last) {
			last, text = o.Items, jsonOf(o.Items)
		}
		return text
	}
}

// writeOrPark writes the orders, and stores apart those that the table refuses, for a
// constraint of the user's for example. One such order would otherwise stop the whole log.
func (t tables) writeOrPark(ctx context.Context, info sale.Info, orders []*sale.Order, refused map[string]error) error {
	// The orders are to blame only if the table is there and may be written.
	if err := t.exec(ctx, insertOrders+"SELECT "+orderColumns+" FROM {schema}holdfast_orders WHERE 1 = 0"); err != nil {
		return err
	}
	var write func([]*sale.Order) error
	write = func(orders []*sale.Order) error {
		if err := t.exec(ctx, "SAVEPOINT orders"); err != nil {
			return err
		}
		cause := t.writeOrders(ctx, orders, true)
		if cause == nil {
			return t.exec(ctx, "RELEASE SAVEPOINT orders")
		}
		if sqldialect.Transient(cause) || ctx.Err() != nil {
			return cause
		}
		if err := errors.Join(t.exec(ctx, "ROLLBACK TO SAVEPOINT orders"), t.exec(ctx, "RELEASE SAVEPOINT orders")); err != nil {
			return errors.Join(cause, err)
		}
		if len(orders) == 1 {
			refused[orders[0].ID] = cause
			return t.park(ctx, info, orders[0], cause)
		}
		if err := write(orders[:len(orders)/2]); err != nil {
			return err
		}
		return write(orders[len(orders)/2:])
	}
	if len(orders) == 0 {
		return nil
	}
	return write(orders)
}
