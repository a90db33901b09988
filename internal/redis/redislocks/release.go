package redislocks

import (
	"context"
	"fmt"
	"time"

	"github.com/holdfast-lock/holdfast/store"
)

// settleTimeout is how long a release waits for the answer to an acquire that
// its caller gave up on. An answer spares a tombstone.
const settleTimeout = 500 * time.Millisecond

// Release implements [store.Store].
func (n *Node) Release(ctx context.Context, c *store.Claim, keep time.Duration) error {
	layout, err := n.layoutFor(ctx)
	if err != nil {
		return err
	}
	o := n.newRelease(ctx, layout, c, keep)
	// A release shares the acquires' round trips, unless it would wait there.
	lane, replicated := n.acquires, n.deployment.Replicated(ctx, o.counter)
	if replicated || lane.Backlogged(ctx, o.counter) {
		lane = n.releases
	}
	if err := perform(ctx, lane, o); err != nil {
		return err
	}
	defer o.recycle()
	if n.released(c, o, replicated); o.status == statusGone {
		return errGone
	}
	return nil
}

func (n *Node) newRelease(ctx context.Context, layout *layout, c *store.Claim, keep time.Duration) *op {
	o := n.newOp(layout, c, verbRelease, milliseconds(keep))
	if n.config.Interop {
		o.verb = verbYield
	}
	if c.Queue {
		n.waiters.remove(c, false)
	}
	if n.unanswered.Needed(ctx, c, settleTimeout) {
		o.second = milliseconds(c.TTL) // the tombstone's
	}
	return o
}

// released follows a release that has been answered.
func (n *Node) released(c *store.Claim, o *op, replicated bool) {
	n.replayer.notice(&o.batch.Result)
	if replicated {
		n.replayer.remember(o)
	}
	if o.second > 0 {
		n.unanswered.Forget(c)
	}
}

// Break implements [store.Store].
func (n *Node) Break(ctx context.Context, name string, now bool) (bool, error) {
	layout, err := n.layoutFor(ctx)
	if err != nil {
		return false, err
	}
	o := &op{keys: layout.keysOf(name), run: run{verb: verbBreak}, id: noClaim}
	if now {
		o.first = 1
	}
	if err := perform(ctx, n.releases, o); err != nil {
		return false, err
	}
	if o.status == statusForeign {
		return true, fmt.Errorf("%w: the key %q was not written by holdfast; it can only be broken at once, and only if it is a string",
			store.ErrUnsupported, o.lock)
	}
	return o.status != statusGone, nil
}
