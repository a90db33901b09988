package redisio

import (
	"context"
	"fmt"
	"reflect"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/singleflight"

	"github.com/holdfast-lock/holdfast/internal/interrupt"
	"github.com/holdfast-lock/holdfast/internal/redis/trust"
	"github.com/holdfast-lock/holdfast/store"
)

// Policy says what makes a write safe enough.
type Policy struct {
	// Prefix starts the keys that the plumbing keeps for itself.
	Prefix string
	// Replicas is how many replicas must acknowledge a durable call. Nil means all.
	Replicas *int
	// Grace is nil for [trust.DefaultGrace].
	Grace *time.Duration
	// Leases is set if durable calls grant and renew leases. They then get a
	// heartbeat, and short trust where a replica is missing.
	Leases *Leases
}

// maxGrace is far above any useful pause.
const maxGrace = time.Hour

// topology is how a deployment's primaries are found, and who may replace one.
type topology interface {
	// serverFor does no I/O once it has succeeded.
	serverFor(ctx context.Context, key string) (*server, error)
	// refresh looks, in the background, for a change that would explain a failure.
	refresh()
	// confirm asks whether s, as v describes it, is still a primary. It follows an
	// answer that names another.
	confirm(ctx context.Context, s *server, v *view) (confirmation, error)
	// confirmedBy tells people whom confirm asks.
	confirmedBy(v *view) string
	// confirmPromotion fails while the predecessor of the server under examination
	// could still be confirmed.
	confirmPromotion(ctx context.Context, x *examination) error
	// countListed returns how many replicas of the server under examination could be
	// promoted, by the word of those who would do it.
	countListed(ctx context.Context, x *examination) (int, error)
	// hasSentinels reports whether the options show that Sentinels watch the server.
	hasSentinels() bool
}

// Deployment is one Redis server, Sentinel group or Cluster.
type Deployment struct {
	client   redis.UniversalClient // nil if made from options
	policy   Policy
	refusal  error // why nothing can be sent at all
	topology topology
	cluster  *cluster // the topology again, or nil
	// connect is dialSocket, except in the simulation.
	connect   func(ctx context.Context, e endpoint, onHangUp func()) (transport, error)
	heartbeat *heartbeat // nil unless hasLeases
	// sharded is set once one address has turned out to have shards behind it.
	sharded atomic.Bool
	shared  singleflight.Group // for share

	mu     sync.Mutex // orders cancel with additions to what follows
	ctx    context.Context
	cancel context.CancelFunc
	tasks  sync.WaitGroup
	pools  []*pool
}

// The clients that are known to be safe, and types that embed them.
type (
	plainClient interface {
		Options() *redis.Options
		WithTimeout(time.Duration) *redis.Client
	}
	clusterClient interface {
		Options() *redis.ClusterOptions
		ForEachMaster(ctx context.Context, fn func(context.Context, *redis.Client) error) error
	}
)

// New does no I/O. It takes only the options of client, and sends nothing through
// it. A client that cannot be used fails every later call.
func New(client redis.UniversalClient, policy Policy) *Deployment {
	d := newDeployment(policy)
	if value := reflect.ValueOf(client); !value.IsValid() || value.Kind() == reflect.Pointer && value.IsNil() {
		return d.refuse(store.Invalid("the Redis client is nil"))
	}
	d.client = client
	switch client := client.(type) {
	case plainClient:
		d.topology = newAddress(d, client.Options())
	case clusterClient:
		if client.Options().ClusterSlots != nil {
			return d.refuse(fmt.Errorf("%w: the servers behind a ClusterClient with its own ClusterSlots do not check who owns a key; "+
				"for Sentinel use redisstore.NewFailover, or redis.NewFailoverClient", store.ErrUnsupported))
		}
		d.cluster = newCluster(d, client.Options())
		d.topology = d.cluster
	case interface{ Options() *redis.RingOptions }:
		return d.refuse(fmt.Errorf("%w: a go-redis Ring moves keys when a shard looks down, "+
			"which would give one key two owners; use a Client or a ClusterClient", store.ErrUnsupported))
	default:
		return d.refuse(fmt.Errorf("%w: a %T does not say which server owns a key, and one that switches servers by itself "+
			"would give a key two owners; use a *redis.Client or a *redis.ClusterClient", store.ErrUnsupported, client))
	}
	return d
}

// NewFailover is [New] for a Sentinel group.
func NewFailover(options *redis.FailoverOptions, policy Policy) *Deployment {
	d := newDeployment(policy)
	switch {
	case options == nil || options.MasterName == "" || len(options.SentinelAddrs) == 0:
		return d.refuse(store.Invalid("the FailoverOptions need a MasterName and SentinelAddrs"))
	case options.ReplicaOnly:
		return d.refuse(errOnlyReplica)
	}
	d.topology = newFailover(d, options)
	return d
}

func newDeployment(policy Policy) *Deployment {
	d := &Deployment{policy: policy, connect: dialSocket}
	d.ctx, d.cancel = context.WithCancel(context.Background())
	if policy.Leases != nil {
		d.heartbeat = newHeartbeat(d, policy.Leases)
	}
	if policy.Replicas != nil && *policy.Replicas < 0 {
		d.refuse(store.Invalid("Replicas(%d) is negative", *policy.Replicas))
	}
	if grace := d.Rules().Grace; grace < 0 || grace > maxGrace {
		d.refuse(store.Invalid("Grace is %v; it must be from 0 to %v", grace, maxGrace))
	}
	return d
}

func (d *Deployment) refuse(err error) *Deployment {
	d.refusal = err
	return d
}

var disabled atomic.Uint32

// DisableRule turns rules off in this whole process, so that the fault run can
// show that it notices. Zero turns them all on again.
func DisableRule(rules trust.Rule) { disabled.Store(uint32(rules)) }

// Rules returns the policy as package trust takes it.
func (d *Deployment) Rules() trust.Rules {
	r := trust.Rules{Grace: trust.DefaultGrace, Replicas: d.policy.Replicas, Disabled: trust.Rule(disabled.Load())}
	if d.policy.Grace != nil {
		r.Grace = *d.policy.Grace
	}
	return r
}

// hasLeases reports whether durable calls grant leases, which a heartbeat can end early.
func (d *Deployment) hasLeases() bool { return d.heartbeat != nil }

// hasShortTrust reports whether leases can be granted while a replica is missing.
func (d *Deployment) hasShortTrust() bool { return d.hasLeases() && d.Rules().Grace > 0 }

// Client returns the caller's client, or nil if there is none.
func (d *Deployment) Client() redis.UniversalClient { return d.client }

// Refusal returns why no call can be sent, if the client or the policy is unusable.
func (d *Deployment) Refusal() error { return d.refusal }

// Clustered reports whether the client is for a Cluster.
func (d *Deployment) Clustered() bool { return d.cluster != nil }

// Sharded reports whether the keys of one script must share a slot, as on a
// Cluster or behind a service's one address for many shards. It needs
// [Policy.Leases], and does no I/O once it has succeeded.
func (d *Deployment) Sharded(ctx context.Context) (bool, error) {
	if d.Clustered() {
		return true, d.refusal
	}
	s, err := d.serverFor(ctx, "")
	if err == nil && s.view.Load() == nil {
		_, err = share(ctx, d, "first examination", s.examineAlone)
	}
	return d.sharded.Load(), err
}

// Replicated reports whether writes to key may need acknowledgements. It errs
// towards true. Once a call has been made it does no I/O.
func (d *Deployment) Replicated(ctx context.Context, key string) bool {
	s, err := d.serverFor(ctx, key)
	if err != nil {
		return true
	}
	v := s.view.Load()
	return v == nil || d.Rules().Needed(v.expected) > 0
}

func (d *Deployment) serverFor(ctx context.Context, key string) (*server, error) {
	if d.refusal != nil {
		return nil, d.refusal
	}
	return d.topology.serverFor(ctx, key)
}

// Close closes the Deployment's connections. The caller's client stays open.
func (d *Deployment) Close() error {
	d.mu.Lock()
	d.cancel()
	pools := d.pools
	d.mu.Unlock()
	for _, p := range pools {
		p.close()
	}
	interrupt.WaitBriefly(d.tasks.Wait)
	return nil
}

// newPool returns a pool that ends with the Deployment.
func (d *Deployment) newPool(keep int, dial func(context.Context) (*conn, error)) *pool {
	p := newPool(keep, dial)
	d.mu.Lock()
	defer d.mu.Unlock()
	p.closed = d.ctx.Err() != nil
	d.pools = append(d.pools, p)
	return p
}

// dial connects to e. onHangUp is told if the server closes the connection while it is idle.
func (d *Deployment) dial(ctx context.Context, e endpoint, onHangUp func()) (*conn, error) {
	t, err := d.connect(ctx, e, onHangUp)
	if err != nil {
		return nil, err
	}
	return &conn{transport: t, address: e.options.Addr}, nil
}

// background starts task and reports true, unless the Deployment is closed.
func (d *Deployment) background(task func(context.Context)) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.ctx.Err() != nil {
		return false
	}
	d.tasks.Go(func() { task(d.ctx) })
	return true
}

// share runs task once for all who ask under one name at the same time. It runs
// on until the Deployment closes, so one caller that leaves does not fail the rest.
func share[T any](ctx context.Context, d *Deployment, name string, task func(context.Context) (T, error)) (value T, err error) {
	select {
	case outcome := <-d.shared.DoChan(name, func() (any, error) { return task(d.ctx) }):
		value, _ = outcome.Val.(T)
		if outcome.Err != nil && d.ctx.Err() != nil {
			return value, store.ErrClosed
		}
		return value, outcome.Err
	case <-ctx.Done():
		return value, Classify(ctx.Err())
	}
}
