package sale

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// This file reads and writes the records that lua/orders.lua describes.

// Besides orders, the orders hash and the log have these fields and records.
const (
	restockFieldPrefix = "+"
	settingsField      = "=" // only in the log
	permitPrefix       = "x" // see buy.lua
)

// stateOf returns the state that a record abbreviates as letter, or "".
func stateOf(letter string) State {
	for _, state := range [...]State{Held, Sold, Cancelled, Expired, Refunded} {
		if string(state[:1]) == letter {
			return state
		}
	}
	return ""
}

// itemIndex numbers a sale's items, since records name them by number.
type itemIndex struct {
	ids     []string
	numbers map[string]int
}

func newItemIndex(items []Item) itemIndex {
	x := itemIndex{numbers: make(map[string]int, len(items))}
	for i, item := range items {
		x.ids, x.numbers[item.ID] = append(x.ids, item.ID), i
	}
	return x
}

// check fails unless the sale has item, or has no items and item is "".
func (x itemIndex) check(item string) error {
	if _, known := x.numbers[item]; known || item == "" && len(x.ids) == 0 {
		return nil
	}
	if item == "" {
		return invalid("the sale has items, such as %q: say which", x.ids[0])
	}
	return fmt.Errorf("%w: %.140q", ErrUnknownItem, item)
}

// sorted checks lines, and returns a copy in the sale's order.
func (x itemIndex) sorted(lines []Line) ([]Line, error) {
	if len(lines) == 0 {
		return nil, x.check("")
	}
	for _, line := range lines {
		if _, known := x.numbers[line.Item]; !known {
			return nil, fmt.Errorf("%w: %.140q", ErrUnknownItem, line.Item)
		}
	}
	lines = slices.Clone(lines)
	slices.SortFunc(lines, func(a, b Line) int { return x.numbers[a.Item] - x.numbers[b.Item] })
	return lines, nil
}

// appendAmount appends "3", or "3/0:1/4:2" for one unit of item 0 and two of item 4.
func (x itemIndex) appendAmount(to []byte, quantity int64, lines []Line) []byte {
	to = strconv.AppendInt(to, quantity, 10)
	for _, line := range lines {
		to = strconv.AppendInt(append(to, '/'), int64(x.numbers[line.Item]), 10)
		to = strconv.AppendInt(append(to, ':'), line.Quantity, 10)
	}
	return to
}

func (x itemIndex) parseAmount(text string) (quantity int64, lines []Line, valid bool) {
	text, rest, _ := strings.Cut(text, "/")
	quantity, err := strconv.ParseInt(text, 10, 64)
	for err == nil && rest != "" {
		text, rest, _ = strings.Cut(rest, "/")
		item, units, _ := strings.Cut(text, ":")
		line := Line{Item: x.idOf(item)}
		if line.Quantity, err = strconv.ParseInt(units, 10, 64); line.Item == "" {
			return 0, nil, false
		}
		lines = append(lines, line)
	}
	return quantity, lines, err == nil
}

// idOf returns "" unless number is that of an item.
func (x itemIndex) idOf(number string) string {
	if i, err := strconv.Atoi(number); err == nil && i >= 0 && i < len(x.ids) {
		return x.ids[i]
	}
	return ""
}

// appendRecordEnd appends what follows the amount. details is the random name of the
// Buy that made the order, then the order's refunds if it has any.
func appendRecordEnd[Text string | []byte](to []byte, details Text, buyer, meta string) []byte {
	to = append(append(append(to, ','), details...), ',')
	return append(append(append(to, buyer...), '\t'), meta...)
}

func detailsOf(call string, refunds []Refund) string {
	if len(refunds) == 0 {
		return call
	}
	text, _ := json.Marshal(refunds) // of plain fields
	return call + ";" + base64.RawURLEncoding.EncodeToString(text)
}

func callIDOf(details string) string {
	call, _, _ := strings.Cut(details, ";")
	return call
}

// recordOf is the inverse of decodeOrder.
func (g *segment) recordOf(o Order) string {
	created := millisOf(o.Created)
	record := append(make([]byte, 0, 128), o.State[0], ',')
	for _, n := range [...]int64{created, millisOf(o.Updated) - created, millisOf(o.Expires) - created} {
		record = append(strconv.AppendInt(record, max(0, n), 10), ',')
	}
	return string(appendRecordEnd(g.items.appendAmount(record, o.Quantity, o.Items), detailsOf("", o.Refunds), o.Buyer, o.Meta))
}

func (g *segment) decodeOrder(token, record string) (order Order, details string, err error) {
	letter, rest, _ := strings.Cut(record, ",")
	state := stateOf(letter)
	valid := state != "" && isBase64URL(token, tokenLength)
	var times [3]int64
	for i := range times {
		var text string
		text, rest, _ = strings.Cut(rest, ",")
		n, err := strconv.ParseUint(text, 10, 48)
		times[i], valid = int64(n), valid && err == nil
	}
	created, updated, expires := times[0], times[1], times[2]
	amount, rest, _ := strings.Cut(rest, ",")
	quantity, lines, readable := g.items.parseAmount(amount)
	details, rest, _ = strings.Cut(rest, ",")
	refunds, err := decodeRefunds(details)
	buyer, meta, complete := strings.Cut(rest, "\t")
	if !valid || !readable || err != nil || !complete || created == 0 || quantity <= 0 || buyer == "" {
		return Order{}, "", fmt.Errorf("sale: unreadable order %.40q: %.80q", token, record)
	}
	order = Order{
		ID: g.idPrefix + token, Sale: g.sale, Buyer: buyer, Quantity: quantity, Items: lines, State: state, Meta: meta,
		Created: timeOf(created), Updated: timeOf(created + updated), Refunds: refunds,
	}
	if expires > 0 {
		order.Expires = timeOf(created + expires)
	}
	for _, refund := range refunds {
		order.Refunded += refund.Quantity
	}
	if state == Refunded {
		order.Refunded = quantity
	}
	return order, details, nil
}

func decodeRefunds(details string) ([]Refund, error) {
	_, encoded, found := strings.Cut(details, ";")
	if !found {
		return nil, nil
	}
	var refunds []Refund
	text, err := base64.RawURLEncoding.DecodeString(encoded)
	err = cmp.Or(err, json.Unmarshal(text, &refunds))
	return refunds, err
}

func (x itemIndex) restockRecord(r Restock) string {
	if r.Item == "" {
		return strconv.FormatInt(r.Units, 10)
	}
	return fmt.Sprintf("%d/%d", r.Units, x.numbers[r.Item])
}

// decodeRestock reports false for a field that is not a readable restock.
func (x itemIndex) decodeRestock(field, record string) (Restock, bool) {
	key, isRestock := strings.CutPrefix(field, restockFieldPrefix)
	if !isRestock {
		return Restock{}, false
	}
	text, item, _ := strings.Cut(record, "/")
	units, err := strconv.ParseInt(text, 10, 64)
	return Restock{Key: key, Units: units, Item: x.idOf(item)}, err == nil && units != 0
}

func countRecords(records string) int { return (strings.Count(records, "\x00") + 1) / 2 }

// decodeRecords calls visit with each change in the records of a log entry. err says
// why a record cannot be read.
func (g *segment) decodeRecords(records string, visit func(change Event, field, record string, err error)) {
	orders := make([]Order, 0, countRecords(records))
	for records != "" {
		var field, record string
		field, records, _ = strings.Cut(records, "\x00")
		record, records, _ = strings.Cut(records, "\x00")
		change := Event{Sale: g.sale}
		var err error
		if restock, ok := g.items.decodeRestock(field, record); ok {
			added := restock
			change.Restock = &added
		} else if field == settingsField {
			change.Change = &Settings{}
			err = json.Unmarshal([]byte(record), change.Change)
		} else {
			orders = append(orders, Order{})
			change.Order = &orders[len(orders)-1]
			*change.Order, _, err = g.decodeOrder(field, record)
		}
		visit(change, field, record, err)
	}
}
