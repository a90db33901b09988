package redislocks

import (
	"cmp"
	"context"
	"errors"
	mathrand "math/rand/v2"
	"time"

	"github.com/holdfast-lock/holdfast/store"
)

// markerChanges is how often one acquire is sent again because the marker had changed.
const markerChanges = 2

var errMarkerChanges = store.Unavailable(errors.New("the epoch marker keeps changing; Redis may be evicting it"))

// Acquire implements [store.Store].
func (n *Node) Acquire(ctx context.Context, c *store.Claim) (store.State, error) {
	if c.Queue {
		if state := n.waiters.handedOver(c); state.Granted() {
			return state, nil
		}
	}
	state, _, err := n.acquire(ctx, c, Read{})
	return state, err
}

// acquire asks the server. read may be zero.
func (n *Node) acquire(ctx context.Context, c *store.Claim, read Read) (state store.State, found Found, err error) {
	layout, err := n.layoutFor(ctx)
	if err != nil {
		return state, found, store.NoEffect(err)
	}
	o := n.newOp(layout, c, verbAcquire, milliseconds(max(c.TTL, c.Keep)))
	if o.read = read; c.Queue {
		o.second = milliseconds(placeTTL)
	}
	if state, err = n.request(ctx, c, o); state.Granted() {
		found = o.found
	}
	if !o.abandoned {
		o.recycle()
	}
	return state, found, err
}

// Transfer implements [store.HandOffStore].
func (n *Node) Transfer(ctx context.Context, c *store.Claim, from string) (store.State, error) {
	layout, err := n.layoutFor(ctx)
	if err != nil {
		return store.State{}, store.NoEffect(err)
	}
	o := n.newOp(layout, c, verbTransfer, milliseconds(max(c.TTL, c.Keep)))
	o.from = from
	return n.request(ctx, c, o)
}

// request sends an operation that may grant c.
func (n *Node) request(ctx context.Context, c *store.Claim, o *op) (store.State, error) {
	o.ttl = c.TTL
	for range markerChanges + 1 {
		if err := n.sendAcquire(ctx, c, o); err != nil {
			return store.State{}, err
		}
		switch o.status {
		case statusGranted:
			return n.granted(c, o)
		case statusGone:
			return store.State{}, errGone
		case statusPaused:
			if state, err := paused(o); state.Paused || err != nil {
				return state, err
			}
		default:
			return n.refused(c, o), nil
		}
	}
	return store.State{}, store.NoEffect(errMarkerChanges)
}

func (n *Node) sendAcquire(ctx context.Context, c *store.Claim, o *op) error {
	inFlight, err := n.acquires.Do(ctx, o)
	switch {
	case inFlight != nil:
		o.abandoned = true
		n.unanswered.Abandoned(c, inFlight, func() bool { return o.batch.InDoubt })
		return err
	case err == nil && o.batch.InDoubt:
		n.unanswered.Unanswered(c)
		return o.err
	case err != nil || o.batch.Err != nil:
		return store.NoEffect(cmp.Or(err, o.err))
	default:
		n.replayer.notice(&o.batch.Result)
		return o.err
	}
}

func (n *Node) granted(c *store.Claim, o *op) (store.State, error) {
	if c.Queue {
		n.waiters.remove(c, true)
	}
	if err := o.batch.Unacknowledged; err != nil {
		return store.State{}, err
	}
	if kept, _ := n.backups.in(o.batch.In); kept && !n.backedUp.Load() {
		n.backedUp.Store(true)
	}
	state := store.State{Fence: o.firstValue, Spare: int(o.secondValue), Since: o.batch.Sent, TTL: c.TTL, Horizon: o.batch.Horizon}
	if n.config.Interop {
		state.Spare = 0
	}
	return state, nil
}

// paused explains why a script granted nothing. It returns no pause and no error
// if the acquire should be sent again at once.
func paused(o *op) (store.State, error) {
	pause, err := o.batch.In.Pause()
	if err != nil {
		return store.State{}, store.NoEffect(err)
	}
	if pause = max(pause, time.Duration(o.firstValue)*time.Millisecond); pause == 0 {
		o.batch.In.Recheck()
		return store.State{}, nil
	}
	return store.State{Paused: true, Retry: pause + time.Millisecond}, nil
}

// refused says when a claim that was not granted should ask again.
func (n *Node) refused(c *store.Claim, o *op) store.State {
	state := store.State{Left: time.Duration(max(o.firstValue, 0)) * time.Millisecond}
	if !c.Queue {
		return state
	}
	// A hand-over is no write of this client's, so no replica has acknowledged it
	// and no backup has it. Readers confirm in order to wake the readers behind them.
	lapse := o.batch.now + o.second
	if backedUp, _ := n.backups.in(o.batch.In); o.secondValue == 0 || c.Limit > 1 || c.Keep > 0 || o.batch.Replicated || backedUp {
		lapse = 0
	}
	listening := !n.config.Interop && n.subscriber.listen()
	if n.waiters.placed(c, o.batch.Sent, lapse, listening) {
		n.refresher.start()
		state.Retry = sleep
		return state
	}
	switch {
	case n.config.Interop:
		state.Retry = interopPoll/2 + mathrand.N(interopPoll)
	case listening && o.status != statusForeign:
		state.Retry = n.untilNext(recheck)
	default:
		state.Retry = n.untilNext(poll)
	}
	if state.Left > 0 {
		// No message announces an expiry.
		state.Retry = min(state.Retry, state.Left+time.Millisecond)
	}
	return state
}

func (n *Node) untilNext(period time.Duration) time.Duration {
	return period - time.Since(n.started)%period
}
