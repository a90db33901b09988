// Package redislocks keeps lines of claims in one Redis deployment. Package
// redisstore uses one Node, and package redlock a majority of several Servers.
package redislocks

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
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
)

var (
	errGone   = fmt.Errorf("%w: its key has expired, or was deleted or broken", store.ErrLost)
	errMoving = store.Unavailable(errors.New("the lock's slot is moving while a replica is missing"))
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
