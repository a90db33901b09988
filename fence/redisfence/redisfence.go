// Package redisfence refuses the writes of a stale lock holder in Redis. The
// lock may be in any store. Package fence explains the method.
//
// [Guard.Update] locks, reads, changes and writes a string key, and is the
// shortest and fastest way. [Guard.Do] guards any other commands.
package redisfence

import (
	"cmp"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/singleflight"

	"github.com/holdfast-lock/holdfast/fence"
	"github.com/holdfast-lock/holdfast/internal/redis/redisio"
	"github.com/holdfast-lock/holdfast/store"
)

var (
	// ErrStale is [fence.ErrStale].
	ErrStale = fence.ErrStale
	// ErrUnknown means that a write was sent and may or may not have taken effect.
	// It is never sent again. The error matches its cause too: holdfast.ErrUnavailable
	// or the context's error. After any other error of Update, nothing was written.
	ErrUnknown = errors.New("holdfast: the outcome of the write is unknown")
	// ErrNoReply is the error of a command on tx that has a reply. The command is
	// only queued, so its reply is not known.
	ErrNoReply = errors.New("holdfast: a command on tx is only queued, so it has no reply yet; " +
		"read with your own client, and do not check the result of a write")
)

const (
	defaultRetention = 7 * 24 * time.Hour
	maxRetention     = 100 * 365 * 24 * time.Hour
)

// Guard guards the data in one server, Sentinel group or Cluster. It is safe for
// concurrent use. A process needs only one, whose calls then share round trips.
type Guard struct {
	prefix    string
	retention time.Duration
	replicas  *int
	refusal   error // a bad argument
	closed    atomic.Bool

	redis *redisio.Deployment
	// Only writes wait for the replicas. A stamp that a failover loses fails its write.
	stamps, writes *redisio.Lane[*op]
	offline        *redis.Client // see newOfflineClient
	recorders      sync.Pool

	sharding    atomic.Int32 // zero until it is known
	colocations sync.Map     // a *colocation for each *redislocks.Node that has been probed
	probes      singleflight.Group
	separate    updateFactory // for locks that are not colocated with the data
}

// Option configures a [Guard]. A bad one makes every call fail with the reason.
type Option func(*Guard)

// Prefix sets what the keys of stamps start with. The default is "fence:".
func Prefix(p string) Option { return func(g *Guard) { g.prefix = p } }

// Retention sets how long a stamp is kept after its last use: 7 days by default, and from
// a second to 100 years. A holder that is paused for longer may no longer be refused.
func Retention(d time.Duration) Option {
	return func(g *Guard) {
		if g.retention = d; d < time.Second || d > maxRetention {
			g.refusal = store.Invalid("Retention is %v; it must be from a second to 100 years", d)
		}
	}
}

// Replicas sets how many replicas must acknowledge a write. By default all that are
// online must, or none if Redis refuses INFO or WAIT. An Update that is written with its release follows the store's setting.
func Replicas(n int) Option { return func(g *Guard) { g.replicas = &n } }

// New returns a guard for the data in rdb. It does no I/O. The guard opens
// connections of its own, with the options of rdb.
func New(rdb redis.UniversalClient, options ...Option) *Guard {
	g := &Guard{prefix: "fence:", retention: defaultRetention, offline: newOfflineClient()}
	for _, option := range options {
		if option == nil {
			g.refusal = store.Invalid("an option is nil")
			break
		}
		option(g)
	}
	g.redis = redisio.New(rdb, redisio.Policy{Prefix: g.prefix, Replicas: g.replicas})
	g.refusal = cmp.Or(g.refusal, g.redis.Refusal())
	g.stamps = redisio.NewLane(g.redis, codec{g}, false, func(int) {})
	g.writes = redisio.NewLane(g.redis, codec{g}, g.replicas == nil || *g.replicas > 0, func(int) {})
	g.separate.init(g, nil)
	return g
}

// Close closes the guard's connections. The caller's client stays open.
func (g *Guard) Close() error {
	if g.closed.Swap(true) {
		return nil
	}
	g.stamps.Close()
	g.writes.Close()
	return errors.Join(g.offline.Close(), g.redis.Close())
}

// check returns why no call can start.
func (g *Guard) check(hasContext, hasFunction bool) error {
	switch {
	case g.refusal != nil:
		return fmt.Errorf("redisfence: %w", g.refusal)
	case g.closed.Load():
		return fmt.Errorf("redisfence: %w", store.ErrClosed)
	case !hasContext:
		return store.Invalid("the context is nil")
	case !hasFunction:
		return store.Invalid("the function is nil")
	default:
		return nil
	}
}

func unknown(cause error) error { return fmt.Errorf("%w: %w", ErrUnknown, cause) }
