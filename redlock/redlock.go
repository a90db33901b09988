// Package redlock keeps each lock on a majority of independent Redis servers, so
// that locks outlive the loss of any minority with no failover.
//
// Two majorities always share a node, and that node refuses the second claim. A
// node that restarts may have forgotten the first, so until every lease from
// before the restart is over (see [MaxTTL]) it counts only in a unanimous vote.
// A grant's fence is the highest that its majority offered, and is recorded on a
// majority before it is used; the shared node makes the next one higher.
//
// There is no line: waiters are woken by a release and try again after a random
// pause. There is no [holdfast.Limit] either, since permits that are each counted
// by a different majority can add up to more than the limit.
//
// In the code, a request is one operation, and a round is a batch of requests that
// goes to every node (round.go). Each node's answer to a request is its vote, and a
// tally of the votes decides (tally.go).
package redlock

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/holdfast-lock/holdfast/internal/batch"
	"github.com/holdfast-lock/holdfast/internal/redis/redislocks"
	"github.com/holdfast-lock/holdfast/store"
)

// DefaultMaxTTL is the default of [MaxTTL].
const DefaultMaxTTL = time.Minute

// Option configures the store.
type Option func(*config)

type config struct {
	redislocks.Config
	maxTTL, timeout time.Duration
}

// Prefix starts every key and channel: "lock:" by default. It may be empty.
func Prefix(prefix string) Option { return func(c *config) { c.Prefix = prefix } }

// MaxTTL is the longest TTL that the store grants, and so how long a node must
// have been up to count towards a majority: one minute by default. It must be at
// least the TTL of every client of the same nodes and names.
func MaxTTL(d time.Duration) Option { return func(c *config) { c.maxTTL = d } }

// NodeTimeout is how long a node may take to answer before it counts as down: one
// second by default. Once a majority has answered, a call that could use the other
// answers, such as Inspect or Break, waits about a quarter of it.
func NodeTimeout(d time.Duration) Option { return func(c *config) { c.timeout = d } }

// Interop shares names fairly with clients that poll, such as redsync. It turns
// the hand-over between goroutines off, and leaves a gap after each release.
func Interop() Option { return func(c *config) { c.Interop = true } }

// AllowEviction keeps no backup of the holders on nodes that evict keys. That
// saves a write for each lock, but a full node then forgets locks that are held.
func AllowEviction() Option { return func(c *config) { c.AllowEviction = true } }

// batching has few flights, because each node takes one round trip at a time.
var batching = batch.Config{Size: 128, Flights: 2, Enough: 128, Far: 5 * time.Millisecond}

// quorum implements [store.Store].
type quorum struct {
	config
	majority int
	all      nodeSet
	nodes    []*node
	format   *redislocks.Format
	batcher  *batch.Batcher[*request]
	hooks    store.Hooks
	// refusal is why no call can work. It is set for good.
	refusal atomic.Pointer[error]

	// order makes every node get the rounds in the order of their proposals.
	order sync.Mutex
	clock clock

	attempts attempts
	waiters  waiters

	ctx     context.Context
	cancel  context.CancelFunc
	running sync.WaitGroup
	close   func() error
}

// New returns a store for [holdfast.New] over one client for each node; five is
// the usual number. It does no I/O, and closing it leaves the clients open. A
// client or option that cannot work fails every call with the reason.
func New(clients []redis.UniversalClient, options ...Option) store.Store {
	q := &quorum{config: config{maxTTL: DefaultMaxTTL, timeout: time.Second}, majority: len(clients)/2 + 1}
	q.Prefix = redislocks.DefaultPrefix
	for _, option := range options {
		if option == nil {
			q.Refusal = store.Invalid("an option is nil")
			break
		}
		option(&q.config)
	}
	q.ctx, q.cancel = context.WithCancel(context.Background())
	q.batcher, q.close = batch.New(batching, q.flush), sync.OnceValue(q.shutDown)
	q.attempts.byClaim = map[string]*attempt{}
	_, _ = rand.Read(q.attempts.tokenPrefix[:])
	q.waiters.byName, q.waiters.yielded = map[string]map[string]*waiter{}, map[string]time.Time{}
	q.disable(q.connect(clients))
	return q
}

func (q *quorum) connect(clients []redis.UniversalClient) (err error) {
	switch {
	case q.Refusal != nil:
		return q.Refusal
	case len(clients) == 0 || len(clients) > maxNodes:
		return store.Invalid("Redlock has %d nodes; it needs from 1 to %d", len(clients), maxNodes)
	case q.maxTTL <= 0:
		return store.Invalid("MaxTTL is %v; it must be positive", q.maxTTL)
	case q.timeout <= 0:
		return store.Invalid("NodeTimeout is %v; it must be positive", q.timeout)
	}
	if q.format, err = redislocks.NewFormat(q.Config); err != nil {
		return err
	}
	listener := redislocks.Listener{Freed: q.waiters.freed, Missed: q.waiters.missed}
	for i, client := range clients {
		server, err := redislocks.NewServer(client, q.Config, q.format, q.maxTTL, listener)
		if err == nil && server.Clustered() {
			err = fmt.Errorf("%w: a Redlock node must be one server, not a Cluster", store.ErrUnsupported)
		}
		q.nodes = append(q.nodes, newNode(q, i, server))
		if err != nil {
			return fmt.Errorf("node %d: %w", i+1, err)
		}
		q.all |= q.nodes[i].bit
	}
	return nil
}

// disable fails every later call with err, unless that is nil.
func (q *quorum) disable(err error) {
	if err != nil {
		q.refusal.CompareAndSwap(nil, &err)
	}
}

// usable returns the reason if no call can work.
func (q *quorum) usable() error {
	if err := q.refusal.Load(); err != nil {
		return *err
	}
	return nil
}

func (q *quorum) Attach(hooks store.Hooks) {
	q.hooks = hooks
	for _, n := range q.nodes {
		n.server.SetLogger(hooks.Logger)
		q.running.Go(n.run)
	}
}

func (q *quorum) Close() error { return q.close() }

func (q *quorum) shutDown() error {
	// Releases return at a majority, so some may still be on their way to the rest.
	last := q.submit(nil)
	_ = q.await(q.ctx, last, q.stragglerWait(), func(v progress) bool { return v.awaited == 0 })
	q.cancel()

	errs := make([]error, len(q.nodes))
	var closing sync.WaitGroup
	closing.Go(q.batcher.Close)
	for i, n := range q.nodes {
		closing.Go(func() { errs[i] = n.server.Close() })
	}
	closing.Wait()
	q.running.Wait()
	return errors.Join(errs...)
}
