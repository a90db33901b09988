package sale

import (
	"context"
	"slices"
	"strconv"
	"time"
)

// delivery is the stream entries that one read gave a worker.
type delivery struct {
	visit
	handle  *handle
	entries []*entry
	behind  bool // more entries are waiting
}

// entry is a stream entry: the changes that one script made.
type entry struct {
	segment  *segment
	id, size string
	restocks []Restock
	orders   []Order

	rejected    []any // each as it would be parked
	failed      bool  // some event was neither recorded nor rejected
	hasRejected bool  // a handler rejected an event, which may yet be recorded
}

func (g *segment) decodeDelivery(reply []string) (delivery, error) {
	if len(reply) < 4 || len(reply)%3 != 1 {
		return delivery{visit: visit{next: never}}, unexpected(reply)
	}
	number := func(i int) int64 { n, _ := strconv.ParseInt(reply[i], 10, 64); return n } // the script wrote them
	d := delivery{behind: reply[0] == "1", visit: visit{next: never, waiting: number(2), parked: number(3)}}
	if wait := number(1); wait >= 0 {
		d.next = max(time.Duration(wait)*time.Millisecond, shortestPause)
	}
	for fields := range slices.Chunk(reply[4:], 3) {
		e := &entry{segment: g, id: fields[0], size: fields[1]}
		e.decode(fields[2])
		d.entries = append(d.entries, e)
	}
	return d, nil
}

func (e *entry) decode(records string) {
	e.segment.decodeRecords(records, func(change Event, field, record string, err error) {
		switch {
		case err != nil:
			e.rejected = append(e.rejected, parkedText(field, record, err.Error()))
		case change.Order != nil:
			e.orders = append(e.orders, *change.Order)
		case change.Restock != nil:
			e.restocks = append(e.restocks, *change.Restock)
		default:
			e.segment.handle.learn(*change.Change)
		}
	})
}

// outcome is what acknowledge.lua is to do with the entry.
func (e *entry) outcome(behind bool) string {
	switch {
	case e.failed || e.hasRejected && behind:
		return "retry"
	case e.hasRejected:
		return "reject"
	case len(e.rejected) > 0:
		return "park"
	default:
		return "done"
	}
}

// deliver offers a delivery to the handler and leaves the outcome in its entries.
// It returns an error if the handler seems unable to record anything.
func (c *consumer) deliver(ctx context.Context, d delivery) error {
	c.handling.Lock()
	defer c.handling.Unlock()
	o := bisection{handler: c.handler, info: d.handle.info()}
	for _, e := range d.entries {
		o.restocks, o.orders = append(o.restocks, e.restocks...), append(o.orders, e.orders...)
	}
	o.rejections = make([]error, len(o.orders))
	err := o.run(ctx)
	rejections := o.rejections
	for _, e := range d.entries {
		e.failed = err != nil
		for i, order := range e.orders {
			if rejections[i] != nil {
				e.hasRejected = true
				e.rejected = append(e.rejected, parkedText(tokenOf(order.ID), e.segment.recordOf(order), rejections[i].Error()))
			}
		}
		rejections = rejections[len(e.orders):]
	}
	return err
}
