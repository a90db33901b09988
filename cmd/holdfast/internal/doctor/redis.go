package doctor

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/redis/go-redis/v9"

	"github.com/holdfast-lock/holdfast"
	"github.com/holdfast-lock/holdfast/internal/redis/redisio"
	"github.com/holdfast-lock/holdfast/internal/redis/redislocks"
	"github.com/holdfast-lock/holdfast/internal/redis/redisurl"
	"github.com/holdfast-lock/holdfast/redisstore"
	"github.com/holdfast-lock/holdfast/store"
)

// redisTarget is the Redis deployment, or the nodes of a Redlock, that a URL names.
//
// Its trials use the store itself, with the URL's own prefix. A stand-in for
// either can pass where the real client fails: a hash tag in the prefix, for one,
// would hide that a server has shards.
type redisTarget struct {
	*redisurl.Config
	prefix string
}

func newRedisTarget(rawURL string) (*redisTarget, error) {
	config, err := redisurl.Parse(rawURL)
	if err != nil {
		return nil, err
	}
	v := &redisTarget{Config: config, prefix: redislocks.DefaultPrefix}
	if config.Prefix != nil {
		v.prefix = *config.Prefix
	}
	if _, err := redislocks.CounterKey(v.prefix, v.Kind == redisurl.Cluster, "any"); err != nil {
		return nil, fmt.Errorf("%w: %w", holdfast.ErrInvalid, err)
	}
	return v, nil
}

func examineRedis(ctx context.Context, rawURL string, r *Report) error {
	v, err := newRedisTarget(rawURL)
	if err != nil {
		return err
	}
	deploy, err := v.Deployer()
	if err != nil {
		return err
	}
	client := v.Clients()[0]
	defer client.Close()
	node := redislocks.NewNode(deploy, redislocks.Config{Policy: redisio.Policy{Prefix: v.prefix, Replicas: v.Replicas, Grace: v.Grace}})
	defer node.Close()
	health := sync.OnceValues(func() ([]redisio.Health, error) { return step(ctx, node.Deployment().Health) })

	servers := v.connect(ctx, client, r)
	var examining sync.WaitGroup
	for _, s := range servers {
		examining.Go(func() {
			if s.checkRole(ctx) && s.checkHealth(health()) {
				s.checkUse(ctx, func() (store.Store, error) { return redisstore.Open(rawURL) })
			}
		})
	}
	examining.Wait()
	for _, s := range servers {
		r.merge(s.address, &s.Report)
	}
	if r.Worst() != Failed {
		r.tryLocks(ctx, rawURL)
	}
	return nil
}

// connect returns the primaries that client reaches, in order of address.
func (v *redisTarget) connect(ctx context.Context, client redis.UniversalClient, r *Report) []*redisServer {
	servers, err := step(ctx, func(ctx context.Context) ([]*redisServer, error) {
		if err := client.Ping(ctx).Err(); err != nil {
			return nil, redisio.Classify(err)
		}
		if cluster, ok := client.(*redis.ClusterClient); ok {
			return v.primariesOf(ctx, cluster)
		}
		return []*redisServer{{redisTarget: v, client: client, trial: trialName()}}, nil
	})
	if err != nil {
		mend := "check the address and that the server is up; if it speaks TLS the URL must too, and the other way round"
		if v.Kind == redisurl.Sentinel {
			mend = "check the Sentinels' addresses and the master's name, and that the master is up"
		}
		v.failWithCause(r, err, cause{check: "connection", detail: "no usable connection", mend: mend})
	}
	return servers
}

func (v *redisTarget) primariesOf(ctx context.Context, cluster *redis.ClusterClient) (servers []*redisServer, err error) {
	// A name is on a given primary about once in as many tries as there are primaries.
	const tries = 2000
	names := map[string]string{}
	for range tries {
		name := trialName()
		owner, err := cluster.MasterForKey(ctx, v.prefix+name)
		if err != nil {
			return nil, redisio.Classify(err)
		}
		names[owner.Options().Addr] = name
	}
	var mu sync.Mutex
	err = cluster.ForEachMaster(ctx, func(_ context.Context, primary *redis.Client) error {
		mu.Lock()
		defer mu.Unlock()
		address := primary.Options().Addr
		servers = append(servers, &redisServer{redisTarget: v, address: address, client: primary, trial: names[address]})
		return nil
	})
	slices.SortFunc(servers, func(a, b *redisServer) int { return strings.Compare(a.address, b.address) })
	return servers, redisio.Classify(err)
}
