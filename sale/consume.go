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
	// retryPause is how long a rejected or failed entry waits.
	retryPause = 500 * time.Millisecond
	// discoveryPause is how often a consumer looks for new sales.
	discoveryPause = 500 * time.Millisecond
	// A sale is polled at the shorter interval while it is busy and the longer when idle.
	shortestPoll, longestPoll = 10 * time.Millisecond, 250 * time.Millisecond
	// settleWait bounds the acknowledgement of a batch, which outlives Consume's context.
	settleWait = 3 * time.Second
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
func ParkAfter(attempts int) ConsumeOption { return func(c *consumer) { c.strikes = attempts } }

type consumer struct {
	shop     *Shop
	group    string
	only     []string // nil for all sales
	takeOver time.Duration
	strikes  int

	handling sync.Mutex // held during each call of handler
	handler  Handler
}

// Consume is one worker of a group: it calls handler, one batch at a time, with the
// changes to the sales. The workers of a group share its events, and each group
// gets them all; one that joins late starts with every order as it then is.
// Consume rides out failures, and returns only when ctx ends or the Shop is closed.
func (s *Shop) Consume(ctx context.Context, group string, handler Handler, options ...ConsumeOption) error {
	c := &consumer{shop: s, group: group, handler: handler, takeOver: 5 * time.Second, strikes: 60}
	for _, option := range options {
		option(c)
	}
	if err := c.check(); err != nil {
		return err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer context.AfterFunc(s.life, func() { cancel(context.Cause(s.life)) })()
	var followers sync.WaitGroup
	defer followers.Wait()
	defer cancel(nil)

	var following sync.Map
	for round := 0; ; round++ {
		ids, err := c.sales(ctx)
		c.report(ctx, "listing the sales", "", err)
		for _, id := range ids {
			if _, known := following.LoadOrStore(id, nil); !known {
				followers.Go(func() {
					defer following.Delete(id)
					c.follow(ctx, id)
				})
			}
		}
		if err == nil {
			c.report(ctx, "telling the archive of deleted sales", "", s.reportDeletions(ctx))
		}
		if s.observer != nil && err == nil && round%2 == 0 {
			c.observeBacklog(ctx, ids)
		}
		if sleep(ctx, discoveryPause) != nil {
			return context.Cause(ctx)
		}
	}
}

func (c *consumer) check() error {
	switch {
	case c.handler == nil:
		return invalid("the handler is nil")
	case c.only != nil && len(c.only) == 0:
		return invalid("OnlySales names no sale")
	case c.takeOver < time.Millisecond:
		return invalid("the takeover time must be at least 1ms, not %v", c.takeOver)
	case c.strikes < 1:
		return invalid("the attempts before parking must be at least 1, not %d", c.strikes)
	}
	err := checkGroup(c.group)
	for _, id := range c.only {
		err = cmp.Or(err, checkSaleID(id))
	}
	return err
}

func (c *consumer) sales(ctx context.Context) ([]string, error) {
	if c.only != nil {
		return c.only, nil
	}
	return c.shop.Sales(ctx)
}

func (c *consumer) report(ctx context.Context, doing, id string, err error) {
	if err != nil && ctx.Err() == nil && !errors.Is(err, ErrClosed) {
		c.shop.logger.WarnContext(ctx, "sale: "+doing+" failed; will retry", "group", c.group, "sale", id, "error", err)
	}
}

func (c *consumer) observeBacklog(ctx context.Context, ids []string) {
	var waiting, parked int64
	for _, id := range ids {
		status, err := c.shop.Status(ctx, id)
		if errors.Is(err, ErrUnavailable) || ctx.Err() != nil {
			return
		}
		waiting, parked = waiting+status.Groups[c.group], parked+status.Parked
	}
	c.shop.observer.Backlog(c.group, waiting, parked)
}

// follow consumes one sale until it is gone.
func (c *consumer) follow(ctx context.Context, id string) {
	for pause := time.Duration(0); sleep(ctx, pause) == nil; {
		var d delivery
		err := c.shop.withSale(ctx, id, func(l *listing) (err error) {
			if err = c.shop.vet(ctx, l); err == nil {
				d, err = c.read(ctx, l)
			}
			return err
		})
		if errors.Is(err, ErrUnknownSale) {
			return
		}
		c.report(ctx, "reading events", id, err)
		if len(d.entries) > 0 {
			err = c.handle(ctx, d)
			c.report(ctx, "handling events", id, err)
			c.report(ctx, "acknowledging events", id, c.settle(ctx, d))
		}
		switch {
		case err != nil:
			pause = min(max(2*pause, retryPause), 4*retryPause)
		case d.behind:
			pause = 0
		case len(d.entries) > 0:
			pause = shortestPoll
		default:
			pause = min(max(2*pause, shortestPoll), longestPoll)
		}
	}
}

// read takes the next entries of every segment that answers. It fails only if that leaves none.
func (c *consumer) read(ctx context.Context, l *listing) (delivery, error) {
	parts := make([]delivery, len(l.segments))
	err := each(l.segments, func(i int, g *segment) error {
		reply, err := textsOf(c.shop.run(ctx, g, readScript, c.group, batchSize/len(l.segments), c.takeOver.Milliseconds()))
		if err == nil {
			parts[i], err = g.decodeDelivery(reply)
		}
		return err
	})
	// A segment that did not answer may have the return that a rejected order waits for.
	d := delivery{listing: l, behind: err != nil}
	for _, part := range parts {
		d.entries, d.behind = append(d.entries, part.entries...), d.behind || part.behind
	}
	if len(d.entries) > 0 {
		return d, nil
	}
	return d, err
}

// settle tells Redis what became of each entry.
func (c *consumer) settle(ctx context.Context, d delivery) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), settleWait)
	defer cancel()
	return each(d.listing.segments, func(_ int, g *segment) error {
		if !slices.ContainsFunc(d.entries, func(e *entry) bool { return e.segment == g }) {
			return nil
		}
		args := []any{c.group, max(0, c.takeOver-retryPause).Milliseconds(), c.strikes}
		for _, e := range d.entries {
			if e.segment == g {
				args = append(append(args, e.id, e.size, e.verdict(d.behind), len(e.rejected)), e.rejected...)
			}
		}
		return c.shop.persist(ctx, func() error {
			// An acknowledgement that a failover loses only repeats a delivery.
			call := g.call(settleScript, len(args))
			call.Args(args...)
			parked, err := replyOf[int64](c.shop.redis.Run(ctx, call, false))
			if parked > 0 {
				c.shop.logger.ErrorContext(ctx, "sale: events were parked", "group", c.group, "sale", g.sale, "events", parked)
			}
			if errors.Is(err, errStale) {
				return nil
			}
			return err
		})
	})
}
