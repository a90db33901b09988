// Package redisio is the Redis plumbing that locks and sales share: it routes
// scripts to the primary that owns their keys, batches them, sends each exactly
// once and says whether what they wrote can be relied on.
package redisio

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/redis/go-redis/v9"

	"github.com/holdfast-lock/holdfast/internal/interrupt"
	"github.com/holdfast-lock/holdfast/store"
)

// Policy says what makes a write safe enough.
type Policy struct {
	// Prefix starts the keys that the plumbing keeps for itself.
	Prefix string
	// Replicas is how many replicas must acknowledge a write. Nil means all
	// that are online.
	Replicas *int
	// AllowEviction accepts a server that may be about to evict keys.
	AllowEviction bool
}

// Deployment is one Redis server, Sentinel group or Cluster.
type Deployment struct {
	client  redis.UniversalClient
	cluster *redis.ClusterClient // nil outside Cluster
	policy  Policy
	refusal error // why nothing can be sent at all

	sole      *server     // outside Cluster, the only server
	slotsRead atomic.Bool // the cluster client can route without I/O
	servers   sync.Map    // in a Cluster, by address
}

// New does no I/O. A client that cannot be used fails every later call.
func New(client redis.UniversalClient, policy Policy) *Deployment {
	d := &Deployment{client: client, policy: policy}
	switch client := client.(type) {
	case nil:
		d.refusal = errors.New("holdfast: the Redis client is nil")
	case *redis.Ring:
		d.refusal = fmt.Errorf("%w: a go-redis Ring moves keys when a shard looks down, "+
			"which would give one key two owners; use a Client or a ClusterClient", store.ErrUnsupported)
	case *redis.ClusterClient:
		d.cluster = client
	default:
		d.sole = newServer(d, client)
	}
	return d
}

// Client returns the caller's client, for commands that need no guarantee.
func (d *Deployment) Client() redis.UniversalClient { return d.client }

// Clustered reports whether the keys of one script must share a slot.
func (d *Deployment) Clustered() bool { return d.cluster != nil }

// Replicated reports whether the server that owns key was last known to need
// acknowledgements. It does no I/O.
func (d *Deployment) Replicated(ctx context.Context, key string) bool {
	s, err := d.serverFor(ctx, key)
	return err == nil && s.replicated()
}

// Run sends one script to the server that owns its first key, and returns when
// ctx ends. With durable set it also waits for the replicas.
func (d *Deployment) Run(ctx context.Context, call Call, durable bool) Result {
	s, err := d.serverFor(ctx, call.firstKey())
	if err != nil {
		return Result{Err: err}
	}
	results, err := interrupt.Call(ctx, func() ([]Result, error) {
		return s.run(ctx, []Call{call}, durable), nil
	})
	if err != nil {
		return Result{Err: err, InDoubt: true}
	}
	return results[0]
}

// Primaries returns a client for each server that owns keys.
func (d *Deployment) Primaries(ctx context.Context) ([]redis.UniversalClient, error) {
	if d.refusal != nil {
		return nil, d.refusal
	}
	if d.cluster == nil {
		return []redis.UniversalClient{d.client}, nil
	}
	return interrupt.Call(ctx, func() ([]redis.UniversalClient, error) {
		var mu sync.Mutex
		var primaries []redis.UniversalClient
		err := d.cluster.ForEachMaster(ctx, func(_ context.Context, primary *redis.Client) error {
			mu.Lock()
			defer mu.Unlock()
			primaries = append(primaries, primary)
			return nil
		})
		return primaries, Classify(err)
	})
}

// Close releases what the Deployment opened itself. The caller's client stays open.
func (d *Deployment) Close() error { return nil }

func (d *Deployment) serverFor(ctx context.Context, key string) (*server, error) {
	if d.cluster == nil {
		return d.sole, d.refusal
	}
	primary, err := d.primaryFor(ctx, key)
	if err != nil {
		return nil, Classify(err)
	}
	address := primary.Options().Addr
	known, ok := d.servers.Load(address)
	if !ok {
		known, _ = d.servers.LoadOrStore(address, newServer(d, primary))
	}
	s := known.(*server)
	s.use(primary)
	return s, nil
}

func (d *Deployment) primaryFor(ctx context.Context, key string) (*redis.Client, error) {
	if d.slotsRead.Load() {
		return d.cluster.MasterForKey(ctx, key)
	}
	return interrupt.Call(ctx, func() (*redis.Client, error) {
		primary, err := d.cluster.MasterForKey(ctx, key)
		if err == nil {
			d.slotsRead.Store(true)
		}
		return primary, err
	})
}
