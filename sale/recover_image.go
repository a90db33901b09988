package sale

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
)

// previousFieldPrefix starts the fields of the buyers hash that link an order to the one before.
const previousFieldPrefix = "\x01"

// contents is the orders and restocks of a sale or a segment.
type contents struct {
	orders     []Order
	restocks   []Restock
	unreadable []error
}

func (g *segment) readContents(ctx context.Context) (c contents, err error) {
	seen := map[string]bool{}
	err = g.scan(ctx, "orders", func(field, record string) {
		if seen[field] {
			return
		}
		seen[field] = true
		if restock, ok := g.items.decodeRestock(field, record); ok {
			c.restocks = append(c.restocks, restock)
		} else if order, _, err := g.decodeOrder(field, record); err == nil {
			c.orders = append(c.orders, order)
		} else if !strings.HasPrefix(record, permitPrefix) {
			c.unreadable = append(c.unreadable, err)
		}
	})
	return c, err
}

// merge takes from other what is new or later, and returns that as changes.
func (c *contents) merge(sale string, other contents) (news []Event) {
	keys := make(map[string]bool, len(c.restocks))
	for _, restock := range c.restocks {
		keys[restock.Key] = true
	}
	for i, restock := range other.restocks {
		if !keys[restock.Key] {
			c.restocks, news = append(c.restocks, restock), append(news, Event{Sale: sale, Restock: &other.restocks[i]})
		}
	}
	if len(other.orders) == 0 {
		return news
	}
	places := make(map[string]int, len(c.orders))
	for i := range c.orders {
		places[c.orders[i].ID] = i
	}
	sortByAge(other.orders)
	for i, order := range other.orders {
		if at, known := places[order.ID]; !known {
			c.orders = append(c.orders, order)
		} else if order.Supersedes(c.orders[at]) {
			c.orders[at] = order
		} else {
			continue
		}
		news = append(news, Event{Sale: sale, Order: &other.orders[i]})
	}
	return news
}

// image is all that follows from a sale's contents. Loading writes it to Redis, and the
// ledger compares Redis with it.
type image struct {
	stocked  int64 // the stock and the restocks
	total    int64 // that less what was written off
	items    []counts
	segments []segmentImage
	refused  []ParkedEvent // by the database, while the sale was loaded
}

type segmentImage struct {
	counts   // but for available, which depends on transfers
	orders   []*Order
	restocks []Restock
	buyers   map[string]*buyerImage
	holds    map[int64][]string // tokens by deadline
}

type buyerImage struct {
	tokens []string // of the buyer's orders, the oldest first
	units  int64
	items  []Line
}

func (m *image) taken() (units int64) {
	for _, segment := range m.segments {
		units += segment.held + segment.sold
	}
	return units
}

func (m *image) free() int64 { return m.total - m.taken() }

func tokenOf(orderID string) string { return orderID[max(0, len(orderID)-tokenLength):] }

func (h *handle) imageOf(c contents) (*image, error) {
	info := h.info()
	m := &image{stocked: info.Stock, items: make([]counts, len(info.Items)), segments: make([]segmentImage, len(h.segments))}
	for i, item := range info.Items {
		m.items[i].available = item.Stock
	}
	for i := range m.segments {
		m.segments[i] = segmentImage{buyers: make(map[string]*buyerImage, len(c.orders)/len(m.segments)), holds: map[int64][]string{}}
	}
	m.segments[0].restocks = c.restocks
	for _, restock := range c.restocks {
		if m.stocked += restock.Units; restock.Item != "" {
			m.items[h.items.numbers[restock.Item]].available += restock.Units
		}
	}
	m.total = m.stocked
	byAge := make([]*Order, len(c.orders))
	for i := range c.orders {
		byAge[i] = &c.orders[i]
	}
	slices.SortFunc(byAge, func(a, b *Order) int { return a.Created.Compare(b.Created) })
	for _, order := range byAge {
		if err := h.checkBelongs(order); err != nil {
			return nil, fmt.Errorf("sale: cannot load the order %q: %v", order.ID, err) //nolint:errorlint // it is not the caller's input
		}
		m.add(h, order)
	}
	return m, nil
}

// checkBelongs checks an order from outside.
func (h *handle) checkBelongs(o *Order) error {
	token, found := strings.CutPrefix(o.ID, h.segmentOf(o.Buyer).idPrefix)
	switch {
	case !found || !isBase64URL(token, tokenLength):
		return invalid("its id does not fit the sale and the buyer")
	case o.State == "" || stateOf(string(o.State[:1])) != o.State:
		return invalid("%q is not a state", o.State)
	case o.Created.IsZero():
		return invalid("it has no time of creation")
	}
	_, badLines := checkLines(o.Quantity, o.Items)
	_, badItems := h.items.sorted(o.Items)
	return cmp.Or(badLines, badItems, checkName("the buyer", o.Buyer, MaxBuyerLength), checkMeta(o.Meta))
}

func (m *image) add(h *handle, order *Order) {
	segment, token := &m.segments[h.segmentOf(order.Buyer).index], tokenOf(order.ID)
	buyer := segment.buyers[order.Buyer]
	if buyer == nil {
		buyer = &buyerImage{}
		segment.buyers[order.Buyer] = buyer
	}
	segment.orders, buyer.tokens, buyer.units = append(segment.orders, order), append(buyer.tokens, token), buyer.units+order.Taken()
	segment.take(order.State, order.Taken())
	segment.writtenOff, m.total = segment.writtenOff+order.WrittenOff(), m.total-order.WrittenOff()
	if order.State == Held {
		segment.holds[millisOf(order.Expires)] = append(segment.holds[millisOf(order.Expires)], token)
	}
	for _, refund := range order.Refunds {
		for _, line := range refund.Items {
			if item := &m.items[h.items.numbers[line.Item]]; refund.WriteOff {
				item.available, item.writtenOff = item.available-line.Quantity, item.writtenOff+line.Quantity
			}
		}
	}
	if !order.State.TakesStock() {
		return
	}
	for _, line := range order.unrefunded() {
		m.items[h.items.numbers[line.Item]].take(order.State, line.Quantity)
		if i := indexOfItem(buyer.items, line.Item); i >= 0 {
			buyer.items[i].Quantity += line.Quantity
		} else {
			buyer.items = append(buyer.items, line)
		}
	}
}

func (c *counts) take(state State, units int64) {
	if c.available -= units; state == Held {
		c.held += units
	} else {
		c.sold += units
	}
}
