package redisfence

import (
	"context"
	"crypto/rand"
	_ "embed"
	"fmt"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/holdfast-lock/holdfast/internal/piggyback"
	"github.com/holdfast-lock/holdfast/internal/redis/redisio"
	"github.com/holdfast-lock/holdfast/internal/redis/redislocks"
	"github.com/holdfast-lock/holdfast/store"
)

// sharding is how the data's Redis spreads keys over servers.
type sharding int32

const (
	unsharded sharding = iota + 1
	// bySlot is a Cluster, or a proxy that refuses a script with keys of several slots.
	bySlot
	// byFirstKey is a proxy that runs any script on the shard of its first key.
	byFirstKey
)

const (
	// probeKeys is enough that they never all land on one of two shards.
	probeKeys    = 32
	probeTimeout = 3 * time.Second
)

//go:embed probe.lua
var probeSource string

var probeScript = redisio.NewScript(probeSource)

// shardingOf does no I/O once it has succeeded.
func (g *Guard) shardingOf(ctx context.Context) (sharding, error) {
	if g.redis.Clustered() {
		return bySlot, nil
	}
	if known := g.sharding.Load(); known != 0 {
		return sharding(known), nil
	}
	err := g.probeOnce(ctx, "sharding", func(ctx context.Context) error {
		keys := make([]string, probeKeys)
		for i := range keys {
			keys[i] = probeKey(g.prefix)
		}
		switch seen, err := g.sees(ctx, g.redis, keys); {
		case redis.HasErrorPrefix(err, "CROSSSLOT"):
			g.sharding.Store(int32(bySlot))
		case err != nil:
			return err
		case seen:
			g.sharding.Store(int32(unsharded))
		default:
			g.sharding.Store(int32(byFirstKey))
		}
		return nil
	})
	return sharding(g.sharding.Load()), err
}

// probeKey is no lock's and no stamp's: names are UTF-8, which never has that byte.
func probeKey(prefix string) string { return prefix + "\xffprobe" + rand.Text() }

// probeOnce runs probe once for all who ask under one name at the same time.
func (g *Guard) probeOnce(ctx context.Context, name string, probe func(context.Context) error) error {
	select {
	case outcome := <-g.probes.DoChan(name, func() (any, error) {
		ctx, cancel := context.WithTimeout(context.Background(), probeTimeout)
		defer cancel()
		return nil, retry(ctx, func() error { return probe(ctx) })
	}):
		if outcome.Err != nil {
			return fmt.Errorf("redisfence: %w", outcome.Err)
		}
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// sees reports whether the guard finds, one by one, the keys that one script sets through writer.
func (g *Guard) sees(ctx context.Context, writer *redisio.Deployment, keys []string) (bool, error) {
	call := func(keys []string, args ...any) redisio.Call {
		call := probeScript.Call(len(keys) + len(args))
		for i := range keys {
			call.Key(&keys[i])
		}
		call.Args(args...)
		return call
	}
	if err := writer.Run(ctx, call(keys, "set"), false).Err; err != nil {
		return false, err
	}
	var looks []redisio.Call
	for key := range slices.Chunk(keys, 1) {
		looks = append(looks, call(key))
	}
	for _, result := range g.redis.RunAll(ctx, looks, false) {
		if result.Reply != int64(1) {
			writer.Run(ctx, call(keys), false) // they expire if this fails
			return false, result.Err
		}
	}
	return true, nil
}

// stampKey returns the key of name's stamp for data that has key.
func (g *Guard) stampKey(sharding sharding, name, key string) string {
	if sharding == unsharded {
		return g.prefix + name
	}
	slot := redisio.Slot(key)
	if plain := g.prefix + name; !g.redis.Clustered() && redisio.Slot(plain) == slot {
		return plain
	}
	return g.prefix + redisio.Tag(slot) + name
}

// colocation describes a lock store that is colocated with the data: in the same Redis and database.
type colocation struct {
	guard    *Guard
	node     *redislocks.Node
	sharding sharding
	updates  updateFactory
	stampers piggyback.Factory
}

// covers reports whether one script can reach both the lock on name and key.
func (n *colocation) covers(name, key string) bool {
	return n.sharding == unsharded || n.sharding == bySlot && redisio.Slot(n.node.Prefix()+name) == redisio.Slot(key)
}

func (n *colocation) stampBesideLock(name string) string {
	if n.sharding == unsharded {
		return n.guard.prefix + name
	}
	return n.guard.stampKey(n.sharding, name, n.node.Prefix()+name)
}

// colocationOf returns nil if s keeps its locks anywhere else, or if that is not known.
// It does no I/O once it has succeeded.
func (g *Guard) colocationOf(ctx context.Context, s store.Store) (*colocation, error) {
	node := redislocks.NodeOf(s)
	if node == nil {
		return nil, nil
	}
	known, found := g.colocations.Load(node)
	if !found {
		err := g.probeOnce(ctx, fmt.Sprintf("%p", node), func(ctx context.Context) error { return g.probeColocation(ctx, node) })
		if err != nil {
			return nil, err
		}
		known, _ = g.colocations.Load(node)
	}
	colocated, _ := known.(*colocation)
	return colocated, nil
}

// probeColocation finds out whether node is colocated with the data. Addresses cannot tell: one server has
// many, and one address can lead to many servers. So the store sets keys, and the
// guard looks for them. That also shows that each may use the other's keys.
func (g *Guard) probeColocation(ctx context.Context, node *redislocks.Node) error {
	sharding, err := g.shardingOf(ctx)
	if err != nil {
		return err
	}
	lockKey := probeKey(node.Prefix() + redisio.Tag(0))
	seen, err := g.sees(ctx, node.Deployment(), []string{lockKey, probeKey(g.prefix + redisio.Tag(redisio.Slot(lockKey)))})
	if err != nil && !redis.HasErrorPrefix(err, "NOPERM") && !redis.HasErrorPrefix(err, "CROSSSLOT") {
		return err
	}
	var colocated *colocation
	if seen {
		colocated = &colocation{guard: g, node: node, sharding: sharding}
		colocated.updates.init(g, colocated)
		colocated.stampers.New = func(string) piggyback.Access { return &stamper{colocation: colocated} }
	}
	for other := range g.colocations.Range {
		if other.(*redislocks.Node).Closed() {
			g.colocations.Delete(other)
		}
	}
	g.colocations.LoadOrStore(node, colocated)
	return nil
}
