package redisfence

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/holdfast-lock/holdfast"
	"github.com/holdfast-lock/holdfast/internal/piggyback"
	"github.com/holdfast-lock/holdfast/internal/redis/redisio"
	"github.com/holdfast-lock/holdfast/internal/redis/redislocks"
	"github.com/holdfast-lock/holdfast/store"
)

// maxKeys keeps the script of an UpdateAll within what Lua can pass to one command.
const maxKeys = 1000

// Update locks the name key, reads the string at key, and writes what change returns.
// A nil value means no key: change gets nil if there is none, and returns nil to
// delete it. The key keeps its expiry, unless change calls [Expire] or [Persist].
//
// change runs at most once, on the caller's goroutine, with its own copy of the
// value and a context as from [holdfast.Client.Do]. If it fails or panics, or that
// context ends, nothing of it is written. After [ErrUnknown] the write may have
// been made; after any other error it was not.
//
// The lock is exclusive whatever the options say. If it is in the same Redis as
// the key, and in a Cluster in the same slot, Update takes two round trips.
// Goroutines that wait for one key are served by one write, so keep change short.
func (g *Guard) Update(ctx context.Context, locks *holdfast.Client, key string,
	change func(ctx context.Context, old []byte) ([]byte, error), options ...holdfast.Option,
) error {
	if err := g.check(ctx != nil, change != nil); err != nil {
		return err
	}
	u := &update{changeOne: change}
	u.oneKey[0], u.keys = key, u.oneKey[:]
	return g.update(ctx, locks, u, options)
}

// UpdateAll is [Guard.Update] for up to 1,000 different keys, which are written all
// or none. change gets and returns their values in the order of keys. In a Cluster
// they must be in one slot.
func (g *Guard) UpdateAll(ctx context.Context, locks *holdfast.Client, keys []string,
	change func(ctx context.Context, old [][]byte) ([][]byte, error), options ...holdfast.Option,
) error {
	if err := g.check(ctx != nil, change != nil); err != nil {
		return err
	}
	if len(keys) == 0 || len(keys) > maxKeys {
		return store.Invalid("there are %d keys; there must be from 1 to %d", len(keys), maxKeys)
	}
	sorted := slices.Sorted(slices.Values(keys))
	for i := 1; i < len(sorted); i++ {
		if sorted[i] == sorted[i-1] {
			return store.Invalid("the key %q is given twice", sorted[i])
		}
	}
	return g.update(ctx, locks, &update{keys: slices.Clone(keys), changeAll: change}, options)
}

// UpdateJSON is [Guard.Update] for a value that is stored as JSON. change alters it
// in place, and gets the zero value if there is no key. An integer is stored as
// Redis's own counters are.
func UpdateJSON[T any](ctx context.Context, guard *Guard, locks *holdfast.Client, key string,
	change func(ctx context.Context, value *T) error, options ...holdfast.Option,
) error {
	if err := guard.check(ctx != nil, change != nil); err != nil {
		return err
	}
	return guard.Update(ctx, locks, key, func(ctx context.Context, old []byte) ([]byte, error) {
		var value T
		if old != nil {
			if err := json.Unmarshal(old, &value); err != nil {
				return nil, fmt.Errorf("redisfence: the value of %q: %w", key, err)
			}
		}
		if err := change(ctx, &value); err != nil {
			return nil, err
		}
		return json.Marshal(&value)
	}, options...)
}

// Expire makes key expire ttl after it is written. ctx must be the one that an
// Update of key gave to its function.
func Expire(ctx context.Context, key string, ttl time.Duration) error {
	if ttl <= 0 {
		return store.Invalid("the TTL of %q is %v; it must be above zero", key, ttl)
	}
	return setTTL(ctx, key, ttl)
}

// Persist is like [Expire], but takes the key's expiry away.
func Persist(ctx context.Context, key string) error { return setTTL(ctx, key, redislocks.NoTTL) }

func setTTL(ctx context.Context, key string, ttl time.Duration) error {
	u, _ := ctx.Value(updateKey(key)).(*update)
	if u == nil {
		return store.Invalid("the context is not that of an Update of %q", key)
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.returned {
		return store.Invalid("the function of the Update of %q has returned", key)
	}
	if u.ttls == nil {
		u.ttls = map[string]time.Duration{}
	}
	u.ttls[key] = ttl
	return nil
}

// update is one call of Update or UpdateAll, and the context of its function.
type update struct {
	context.Context
	guard     *Guard
	keys      []string
	oneKey    [1]string
	changeOne func(context.Context, []byte) ([]byte, error)
	changeAll func(context.Context, [][]byte) ([][]byte, error)

	// err is the call's own outcome. If it depends on a write, write is set.
	err   error
	write *commit

	mu       sync.Mutex
	ttls     map[string]time.Duration
	returned bool
}

// updateKey finds, in a context, the update of that key.
type updateKey string

func (u *update) Value(key any) any {
	if name, is := key.(updateKey); is && slices.Contains(u.keys, string(name)) {
		return u
	}
	return u.Context.Value(key)
}

// updateFactory makes the buffers of single keys. It is one value for all callers, so
// that those who wait for the same key share a buffer.
type updateFactory struct {
	piggyback.Factory
	colocated *colocation // nil unless the locks are colocated with their keys
}

func (s *updateFactory) init(g *Guard, colocated *colocation) {
	s.colocated = colocated
	s.New = func(key string) piggyback.Access { return newBuffer(g, colocated, key) }
}

func (g *Guard) update(ctx context.Context, locks *holdfast.Client, u *update, options []holdfast.Option) error {
	factory, err := g.factoryFor(ctx, locks, u.keys)
	if err != nil {
		return err
	}
	accessFactory := &factory.Factory
	if len(u.keys) > 1 {
		own := newBuffer(g, factory.colocated, u.keys...)
		accessFactory = &piggyback.Factory{New: func(string) piggyback.Access { return own }}
	}
	u.guard = g
	err = piggyback.Do(ctx, locks, u.keys, accessFactory, u.run, options)
	if u.write == nil {
		if err == nil || errors.Is(u.err, holdfast.ErrLost) {
			return u.err
		}
		return errors.Join(u.err, err)
	}
	if err != nil {
		// A lease that has run out is not released again, so nobody else would say so.
		u.write.abort(err)
	}
	// Even a refusal waits: it may rest on a value that is never written.
	if err := u.write.await(ctx, u.err == nil); err != nil {
		return err
	}
	return u.err
}

// factoryFor checks that keys can be updated together, and finds out where their locks are.
func (g *Guard) factoryFor(ctx context.Context, locks *holdfast.Client, keys []string) (*updateFactory, error) {
	if locks == nil {
		return nil, store.Invalid("the lock client is nil")
	}
	if g.prefix == "" {
		return nil, store.Invalid("the guard's Prefix is empty, so a key would be its own stamp")
	}
	// If Redis cannot be reached, the call waits for its lock as any other does. The
	// stamp is safe wherever that lock turns out to be.
	s := piggyback.StoreOf(locks)
	colocated, unreachable := g.colocationOf(ctx, s)
	if node := redislocks.NodeOf(s); node != nil && (node.Prefix() == "" || node.Prefix() == g.prefix) {
		if colocated != nil {
			return nil, store.Invalid("the store's Prefix is %q, so a lock would have the key of its data or its stamp", node.Prefix())
		} else if unreachable != nil {
			return nil, unreachable
		}
	}
	if g.redis.Clustered() || sharding(g.sharding.Load()) > unsharded {
		for _, key := range keys[1:] {
			if redisio.Slot(key) != redisio.Slot(keys[0]) {
				return nil, otherSlot(key, keys[0])
			}
		}
	}
	if colocated == nil || slices.ContainsFunc(keys, func(key string) bool { return !colocated.covers(key, key) }) {
		return &g.separate, nil
	}
	return &colocated.updates, nil
}

// run is the work under the lock. It leaves its outcome in u.
func (u *update) run(ctx context.Context) error {
	u.Context = ctx
	lease := holdfast.LeaseFrom(ctx)
	var b *buffer
	nested := false
	for _, key := range u.keys {
		grant := piggyback.GrantOf(lease, key)
		b, _ = grant.Access.(*buffer)
		if grant.Nested && b != nil {
			u.err = fmt.Errorf("%w: an Update of %q inside another, whose write would undo it", store.ErrUnsupported, key)
			return nil
		}
		nested = nested || grant.Nested
	}
	if !nested {
		u.err = u.apply(b, lease)
		return nil
	}
	// The lock outlasts this call, so the write cannot wait for its release.
	b = newBuffer(u.guard, nil, u.keys...)
	if u.err = u.apply(b, lease); u.err == nil {
		_, _ = b.Write(ctx, 0, 0, nil) // u.write has the outcome
	}
	return nil
}

// apply runs the function on the values that b has, and gives it the new ones.
func (u *update) apply(b *buffer, lease *holdfast.Lease) error {
	if err := b.load(u, lease); err != nil {
		return err
	}
	var one [1][]byte
	var values [][]byte
	values, u.write = b.values(one[:0])
	var err error
	if u.changeOne != nil {
		values[0], err = u.changeOne(u, values[0])
	} else {
		values, err = u.changeAll(u, slices.Clone(values))
	}
	u.mu.Lock()
	u.returned = true
	u.mu.Unlock()
	if err == nil && len(values) != len(u.keys) {
		err = store.Invalid("the function returned %d values for %d keys", len(values), len(u.keys))
	}
	if err != nil {
		return err
	}
	return b.stage(u, lease, values)
}
