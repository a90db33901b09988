package sale

import (
	"context"
	"fmt"
	"slices"
	"strings"
)

// delivery is the stream entries that one read gave a worker.
type delivery struct {
	listing *listing
	entries []*entry
	behind  bool // more entries are waiting
}

// entry is a stream entry: the changes that one script made.
type entry struct {
	segment  *segment
	id, size string
	restocks []Restock
	orders   []Order

	rejected []any // each as it would be parked
	failed   bool  // some event was neither recorded nor rejected
	disputed bool  // a handler rejected an event, which may yet be recorded
}

func (g *segment) decodeDelivery(reply []string) (delivery, error) {
	if len(reply)%3 != 1 {
		return delivery{}, unexpected(reply)
	}
	d := delivery{behind: reply[0] == "1"}
	for fields := range slices.Chunk(reply[1:], 3) {
		e := &entry{segment: g, id: fields[0], size: fields[1]}
		e.decode(fields[2])
		d.entries = append(d.entries, e)
	}
	return d, nil
}

func (e *entry) decode(records string) {
	e.orders = make([]Order, 0, (strings.Count(records, "\x00")+1)/2)
	for records != "" {
		var field, record string
		field, records, _ = strings.Cut(records, "\x00")
		record, records, _ = strings.Cut(records, "\x00")
		if restock, ok := decodeRestock(field, record); ok {
			e.restocks = append(e.restocks, restock)
		} else if order, _, err := e.segment.decodeOrder(field, record); err == nil {
			e.orders = append(e.orders, order)
		} else {
			e.reject(field, record, err)
		}
	}
}

func (e *entry) reject(field, record string, cause error) {
	reason := strings.ReplaceAll(fmt.Sprintf("%.500v", cause), "\n", " ")
	e.rejected = append(e.rejected, reason+"\n"+field+"\x00"+record)
}

// verdict is what settle.lua is to do with the entry.
func (e *entry) verdict(behind bool) string {
	switch {
	case e.failed || e.disputed && behind:
		return "retry"
	case e.disputed:
		return "strike"
	case len(e.rejected) > 0:
		return "park"
	default:
		return "done"
	}
}

// handle offers a delivery to the handler and leaves the outcome in its entries.
// It returns an error if the handler seems unable to record anything.
func (c *consumer) handle(ctx context.Context, d delivery) error {
	c.handling.Lock()
	defer c.handling.Unlock()
	o := offer{handler: c.handler, info: d.listing.Info}
	for _, e := range d.entries {
		o.restocks, o.orders = append(o.restocks, e.restocks...), append(o.orders, e.orders...)
	}
	o.rejections = make([]error, len(o.orders))
	err := o.make(ctx)
	rejections := o.rejections
	for _, e := range d.entries {
		e.failed = err != nil
		for i, order := range e.orders {
			if rejections[i] != nil {
				e.disputed = true
				e.reject(strings.TrimPrefix(order.ID, e.segment.idPrefix), recordOf(order), rejections[i])
			}
		}
		rejections = rejections[len(e.orders):]
	}
	return err
}
