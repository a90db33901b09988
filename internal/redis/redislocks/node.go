// Package redislocks keeps lines of claims in one Redis deployment. Package
// redisstore uses one Node, and package redlock a majority of several Servers.
package redislocks

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	mathrand "math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/holdfast-lock/holdfast/internal/redis/redisio"
	"github.com/holdfast-lock/holdfast/internal/tombstone"
	"github.com/holdfast-lock/holdfast/store"
)

const (
	// recheck is how often a waiter refreshes its place and makes up for a lost message.
	recheck = time.Second
	// placeTTL is how long all the dead waiters in a line can hold it up.
	placeTTL = 3 * recheck
	// poll replaces recheck when no message will come.
	poll = 100 * time.Millisecond
	// interopPoll is short enough to win a share from clients that retake a name at once.
	interopPoll = 10 * time.Millisecond
	// settleTimeout is how long a release waits for the answer to an acquire that
	// its caller gave up on. An answer spares a tombstone.
	settleTimeout = 500 * time.Millisecond
	// markerChanges is how often one acquire is sent again because the marker had changed.
	markerChanges = 2
)

var (
	errGone          = fmt.Errorf("%w: its key has expired, or was deleted or broken", store.ErrLost)
	errMoving        = store.Unavailable(errors.New("the lock's slot is moving while a replica is missing"))
	errMarkerChanges = store.Unavailable(errors.New("the epoch marker keeps changing; Redis may be evicting it"))
)

// Config is a Node's options.
type Config struct {
	redisio.Policy
	// Interop turns both hand-overs off, and leaves gaps for clients that poll.
	Interop bool
	// AllowEviction keeps no backup of the holders on a server that evicts.
	AllowEviction bool
	// Refusal, if set, fails every call. It is for an option that cannot work.
	Refusal error
}

// newChannel returns the end of a client's channel name, or nothing if it is to poll.
func (c Config) newChannel() string {
	if c.Interop {
		return ""
	}
	var id [8]byte
	_, _ = rand.Read(id[:])
	return hex.EncodeToString(id[:])
}

// Node implements [store.Store].
type Node struct {
	*keyspace
	terms   termsWriter
	started time.Time // all waiters recheck in step, and so share round trips
	hooks   store.Hooks

	acquires *redisio.Lane[*op]
	// releases is for operations that must not wait behind acquires or for replicas.
	releases *redisio.Lane[*op]
	// writes is for releases with a write, while the acquires have a backlog.
	writes      *redisio.Lane[*op]
	renewals    *redisio.Lane[*renewal]
	replayer    *releaseReplayer
	waiters     *waiters
	refresher   *placeRefresher
	unanswered  tombstone.Tracker
	lostBackups lostBackups
	backedUp    atomic.Bool // a grant has been kept in a backup
	subscriber  *subscriber
}

// NewNode does no I/O. deploy is [redisio.New] or [redisio.NewFailover], with its first argument.
func NewNode(deploy func(redisio.Policy) *redisio.Deployment, config Config) *Node {
	n := &Node{}
	config.Leases = &redisio.Leases{
		FirstKey: soleCounter(config.Prefix),
		Active:   func() bool { return n.hooks.Active() },
		Holding:  func() bool { return n.hooks.Holding() },
		Distrust: n.distrust,
		Check:    n.checkBackups,
	}
	d := deploy(config.Policy)
	n.keyspace, n.started = newKeyspace(d, config, d.Rules().Grace), time.Now()
	n.terms.channel = config.newChannel()
	onBatch := func(size int) { n.hooks.Batch(size) }
	n.acquires = redisio.NewLane(d, batchCodec{n.backups}, true, onBatch)
	n.releases = redisio.NewLane(d, batchCodec{n.backups}, false, onBatch)
	n.writes = redisio.NewLane(d, batchCodec{n.backups}, true, onBatch)
	n.renewals = redisio.NewLane(d, renewCodec{n}, true, onBatch)
	n.replayer, n.waiters, n.refresher = newReleaseReplayer(n.releases), newWaiters(), newPlaceRefresher(n)
	n.subscriber = newSubscriber(d, channelName(config.Prefix, n.terms.channel), n.waiters)
	return n
}

// Deployment returns the connections, which end with the Node.
func (n *Node) Deployment() *redisio.Deployment { return n.deployment }

// Attach implements [store.Store].
func (n *Node) Attach(hooks store.Hooks) { n.hooks, n.subscriber.logger = hooks, hooks.Logger }

// Close implements [store.Store].
func (n *Node) Close() error {
	var closing sync.WaitGroup
	for _, stop := range []func(){
		n.replayer.close, n.refresher.close, n.subscriber.close, n.acquires.Close, n.releases.Close, n.writes.Close, n.renewals.Close, n.inspections.Close,
	} {
		closing.Go(stop)
	}
	closing.Wait()
	return n.deployment.Close()
}

// distrust tells the client that the leases on some routes may be forgotten.
func (n *Node) distrust(routes map[string]bool, until time.Time) {
	layout := n.layout.Load()
	n.hooks.Distrust(func(c *store.Claim) bool { return routes[layout.counterOf(c.Name)] }, until)
}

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
	state := store.State{Fence: o.x, Spare: int(o.y), Since: o.batch.Sent, TTL: c.TTL, Horizon: o.batch.Horizon}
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
	if pause = max(pause, time.Duration(o.x)*time.Millisecond); pause == 0 {
		o.batch.In.Recheck()
		return store.State{}, nil
	}
	return store.State{Paused: true, Retry: pause + time.Millisecond}, nil
}

// refused says when a claim that was not granted should ask again.
func (n *Node) refused(c *store.Claim, o *op) store.State {
	state := store.State{Left: time.Duration(max(o.x, 0)) * time.Millisecond}
	if !c.Queue {
		return state
	}
	// A hand-over is no write of this client's, so no replica has acknowledged it
	// and no backup has it. Readers confirm in order to wake the readers behind them.
	lapse := o.batch.now + o.second
	if backedUp, _ := n.backups.in(o.batch.In); o.y == 0 || c.Limit > 1 || c.Keep > 0 || o.batch.Replicated || backedUp {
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

// noClaim fills the place of an ID in an operation that has none.
const noClaim = "--------------------------------"

func (n *Node) newOp(layout *layout, c *store.Claim, verb *Verb, first int64) *op {
	o := spareOps.Get().(*op)
	o.keys, o.run, o.id = layout.keysOf(c.Name), run{verb: verb, terms: n.terms.write(c.Terms), first: first}, c.ID
	return o
}

func perform(ctx context.Context, lane *redisio.Lane[*op], o *op) error {
	if _, err := lane.Do(ctx, o); err != nil {
		return err
	}
	return o.err
}
