package sale

import (
	"context"
	"errors"
	"fmt"
	"math/bits"
	"slices"
)

// Batch is changes to one sale. It may have none, as when the sale is new.
type Batch struct {
	Sale Info
	// Restocks are to be counted before Orders, once for each key.
	Restocks []Restock
	// Orders has each order as it was after a change. One may appear several times.
	Orders []Order

	rejections map[int]error
}

// Reject says that Orders[i] cannot be recorded now. It is offered again later,
// without holding up the others, and in the end it is parked.
func (b *Batch) Reject(i int, cause error) {
	if b.rejections == nil {
		b.rejections = map[int]error{}
	}
	b.rejections[i] = cause
}

// bisection finds, by halving, the orders that make a handler fail.
type bisection struct {
	handler    Handler
	info       Info
	restocks   []Restock
	orders     []Order
	rejections []error // by order

	failures int  // calls that failed in a row
	working  bool // a call with orders succeeded
}

func (o *bisection) run(ctx context.Context) error {
	if err := o.part(ctx, 0, len(o.orders)); err != nil || o.working {
		return err
	}
	// No order was recorded, so nothing shows that the orders are to blame.
	for _, cause := range o.rejections {
		if cause != nil {
			return cause
		}
	}
	return nil
}

func (o *bisection) part(ctx context.Context, from, to int) error {
	batch := &Batch{Sale: o.info, Restocks: slices.Clone(o.restocks), Orders: slices.Clone(o.orders[from:to])}
	err := ctx.Err()
	if err == nil {
		err = o.handler(ctx, batch)
	}
	if err == nil {
		for i, cause := range batch.rejections {
			if i >= 0 && i < to-from {
				o.rejections[from+i] = fmt.Errorf("rejected: %w", cause)
			}
		}
		o.restocks, o.failures, o.working = nil, 0, o.working || to > from
		return nil
	}
	o.failures++
	// A working handler succeeds within a few descents to a single order.
	outage := errors.Is(err, ErrUnavailable) || ctx.Err() != nil || o.failures > 4*bits.Len(uint(len(o.orders)))
	switch {
	case outage || to == from:
		return err
	case to-from == 1:
		o.rejections[from] = err
		return nil
	}
	middle := (from + to) / 2
	if err := o.part(ctx, from, middle); err != nil {
		return err
	}
	return o.part(ctx, middle, to)
}
