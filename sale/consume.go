package sale

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"
)

const (
	// batchSize is about how many events a handler gets at most.
	batchSize = 2048
	// shortestPause lets the events of a busy sale gather into batches.
	shortestPause = 10 * time.Millisecond
	// acknowledgeWait bounds the acknowledgement of a batch, which outlives Consume's context.
	acknowledgeWait = 3 * time.Second
)

// Handler records a batch, and returns nil once that is durable. Events arrive at
// least once and not always in order: see [Order.Supersedes].
//
// After an error the batch is offered again in smaller parts, and an order that
// fails while others succeed counts as rejected. If nothing succeeds, or the
// error matches [ErrUnavailable], the batch is retried for as long as it takes.
type Handler func(context.Context, *Batch) error

// ConsumeOption configures [Shop.Consume].
type ConsumeOption func(*consumer)

// OnlySales limits a consumer to these sales, of which there must be at least one.
// The default is all, present and future.
func OnlySales(ids ...string) ConsumeOption {
	return func(c *consumer) { c.only = append([]string{}, ids...) }
}

// TakeOverAfter sets how long a worker may keep a batch before another is given
// it too. The default is 5 s.
func TakeOverAfter(d time.Duration) ConsumeOption { return func(c *consumer) { c.takeOver = d } }

// ParkAfter sets how often an order is rejected before it is parked. Attempts are
// half a second apart, and do not count while the group is catching up. The default is 60.
func ParkAfter(attempts int) ConsumeOption { return func(c *consumer) { c.parkAfter = attempts } }

type consumer struct {
	shop      *Shop
	group     string
	only      []string // nil for all sales
	takeOver  time.Duration
	parkAfter int

	handling sync.Mutex // held during each call of handler
	handler  Handler
}

// Consume is one worker of a group: it calls handler, one batch at a time, with the
// changes to the sales, once they are as safe as a buyer's yes. The workers of a group
// share its events, and each group gets them all. One that joins late starts with every
// order as it then is, and so does every group after a recovery. Consume rides out
// failures, and returns only when ctx ends or the Shop is closed.
func (s *Shop) Consume(ctx context.Context, group string, handler Handler, options ...ConsumeOption) error {
	c, err := s.newConsumer(group, options)
	switch {
	case err != nil:
		return err
	case handler == nil:
		return invalid("the handler is nil")
	case group == DatabaseGroup:
		return invalid("the group %q is the database's", group)
	}
	c.handler = handler
	w := watcher{shop: s, group: group, only: c.only, storedDelay: shortestPause, visit: c.visit}
	return w.run(ctx)
}

func (s *Shop) newConsumer(group string, options []ConsumeOption) (*consumer, error) {
	c := &consumer{shop: s, group: group, takeOver: 5 * time.Second, parkAfter: 60}
	for _, option := range options {
		if option == nil {
			return nil, invalid("an option is nil")
		}
		option(c)
	}
	switch {
	case c.only != nil && len(c.only) == 0:
		return nil, invalid("OnlySales names no sale")
	case c.takeOver < time.Millisecond:
		return nil, invalid("the takeover time must be at least 1ms, not %v", c.takeOver)
	case c.parkAfter < 1:
		return nil, invalid("the attempts before parking must be at least 1, not %d", c.parkAfter)
	}
	err := checkGroup(c.group)
	for _, id := range c.only {
		err = cmp.Or(err, checkSaleID(id))
	}
	return c, err
}

// visit hands the sale's next events to the handler.
func (c *consumer) visit(ctx context.Context, id string) (visit, error) {
	var d delivery
	err := c.shop.withSaleOnce(ctx, id, func(h *handle) (err error) {
		d, err = c.read(ctx, h)
		return err
	})
	if len(d.entries) > 0 {
		err = errors.Join(c.deliver(ctx, d), c.acknowledge(ctx, d))
		d.next = 0 // the next read says what is left
	}
	if d.behind {
		d.next = 0
	} else if err == nil && len(d.entries) > 0 {
		_ = sleep(ctx, shortestPause) // the watcher sees it if ctx has ended
	}
	return d.visit, err
}

// read takes the next entries of every segment that answers. It fails only if that leaves none.
func (c *consumer) read(ctx context.Context, h *handle) (delivery, error) {
	parts := make([]delivery, len(h.segments))
	err := each(h.segments, func(i int, g *segment) error {
		reply, err := textsOf(run[[]any](ctx, g, readScript, c.group, batchSize/len(h.segments), c.takeOver.Milliseconds()))
		if parts[i].next = never; err == nil {
			parts[i], err = g.decodeDelivery(reply)
		}
		return err
	})
	// A segment that did not answer may have the return that a rejected order waits for.
	d := delivery{handle: h, behind: err != nil, visit: visit{next: never}}
	for _, part := range parts {
		d.entries, d.behind = append(d.entries, part.entries...), d.behind || part.behind
		d.visit = visit{sooner(d.next, part.next), d.waiting + part.waiting, d.parked + part.parked}
	}
	if len(d.entries) > 0 {
		return d, nil
	}
	return d, err
}

// acknowledge tells Redis what became of each entry.
func (c *consumer) acknowledge(ctx context.Context, d delivery) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), acknowledgeWait)
	defer cancel()
	return each(d.handle.segments, func(_ int, g *segment) error {
		if !slices.ContainsFunc(d.entries, func(e *entry) bool { return e.segment == g }) {
			return nil
		}
		args := []any{c.group, max(0, c.takeOver-retryPause).Milliseconds(), c.parkAfter}
		for _, e := range d.entries {
			if e.segment == g {
				args = append(append(args, e.id, e.size, e.outcome(d.behind), len(e.rejected)), e.rejected...)
			}
		}
		return c.shop.retry(ctx, func() error {
			// An acknowledgement that a failover loses only repeats a delivery.
			a, err := answerOf(g.send(ctx, false, acknowledgeScript, args...))
			if parked, _ := a.value.(int64); parked > 0 {
				c.shop.logger.ErrorContext(ctx, "sale: events were parked", "group", c.group, "sale", g.sale, "events", parked)
			}
			if errors.Is(err, errStale) {
				return nil
			}
			return err
		})
	})
}
