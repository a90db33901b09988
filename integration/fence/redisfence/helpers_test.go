package redisfence_test

import (
	"context"
	"errors"
	"log/slog"
	"strconv"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-lock/holdfast"
	"github.com/holdfast-lock/holdfast/fence/redisfence"
	"github.com/holdfast-lock/holdfast/integration/testserver"
	"github.com/holdfast-lock/holdfast/memstore"
	"github.com/holdfast-lock/holdfast/redisstore"
	"github.com/holdfast-lock/holdfast/store"
)

var errRefused = errors.New("refused by the function")

func newClient(t *testing.T, s store.Store) *holdfast.Client {
	locks := holdfast.New(s, holdfast.Logger(slog.New(slog.DiscardHandler)))
	t.Cleanup(func() { _ = locks.Close() }) // a test may have left its server down
	return locks
}

// newLocks has no grace, since a test's server is new.
func newLocks(t *testing.T, rdb redis.UniversalClient, options ...redisstore.Option) *holdfast.Client {
	return newClient(t, redisstore.New(rdb, append([]redisstore.Option{redisstore.Grace(0)}, options...)...))
}

// process is what one program has.
type process struct {
	*testing.T
	rdb   redis.UniversalClient
	locks *holdfast.Client
	guard *redisfence.Guard
	// another returns a second program with the same locks and data.
	another func() process
}

// colocated has its locks in the Redis of its data.
func colocated(t *testing.T, rdb redis.UniversalClient) process {
	return process{t, rdb, newLocks(t, rdb), newGuard(t, rdb), func() process { return colocated(t, rdb) }}
}

func apart(t *testing.T, rdb, lockRedis redis.UniversalClient) process {
	return process{t, rdb, newLocks(t, lockRedis), newGuard(t, rdb), func() process { return apart(t, rdb, lockRedis) }}
}

// onEachPlacement runs test with the locks colocated with the data, in another database, and in another store.
func onEachPlacement(t *testing.T, test func(process)) {
	t.Parallel()
	server := testserver.Redis(t)
	database := func(t *testing.T, db int) *redis.Client {
		return testserver.RedisClient(t, &redis.Options{Addr: server.Addr, DB: db})
	}
	t.Run("colocated", func(t *testing.T) { test(colocated(t, database(t, 0))) })
	t.Run("another database", func(t *testing.T) { test(apart(t, database(t, 1), database(t, 2))) })
	t.Run("another store", func(t *testing.T) {
		p := process{T: t, rdb: database(t, 3), locks: newClient(t, memstore.New())}
		p.guard, p.another = newGuard(t, p.rdb), func() process {
			other := p
			other.guard = newGuard(t, p.rdb)
			return other
		}
		test(p)
	})
}

func (p process) get(key string) string { return p.rdb.Get(p.Context(), key).Val() }

func (p process) update(key string, change func(context.Context, []byte) ([]byte, error), options ...holdfast.Option) error {
	return p.guard.Update(p.Context(), p.locks, key, change, options...)
}

func (p process) do(key string, between func()) error {
	return doIncrement(p.Context(), p.guard, p.locks, p.rdb, key, between)
}

// breakLock takes a lock from its holder, who does not find out.
func (p process) breakLock(key string) {
	_, err := p.locks.BreakNow(p.Context(), key)
	require.NoError(p, err)
}

// queueUp holds key while it starts the calls, so that they wait in their order.
// The function that it returns waits for their errors.
func (p process) queueUp(key string, calls ...func() error) (wait func() []error) {
	gate, err := p.locks.Lock(p.Context(), key, holdfast.StrictOrder())
	require.NoError(p, err)
	outcomes := make([]chan error, len(calls))
	for i, call := range calls {
		outcomes[i] = make(chan error, 1)
		go func() { outcomes[i] <- call() }()
		require.Eventually(p, func() bool { return p.locks.Stats().Waiting == i+1 }, 10*time.Second, time.Millisecond)
	}
	require.NoError(p, gate.Unlock(p.Context()))
	return func() (errs []error) {
		for _, outcome := range outcomes {
			errs = append(errs, <-outcome)
		}
		return errs
	}
}

func increment(_ context.Context, old []byte) ([]byte, error) {
	n, _ := strconv.Atoi(string(old)) // no key counts as zero
	return strconv.AppendInt(nil, int64(n+1), 10), nil
}

func becomes(value string) func(context.Context, []byte) ([]byte, error) {
	return func(context.Context, []byte) ([]byte, error) { return []byte(value), nil }
}

// doIncrement is increment by Guard.Do. It ignores the loss of its lease, so that
// only the guard can stop it, and calls between, if set, after its read.
func doIncrement(ctx context.Context, guard *redisfence.Guard, locks *holdfast.Client, rdb redis.Cmdable, key string, between func()) error {
	lease, err := locks.Lock(ctx, key)
	if err != nil {
		return err
	}
	defer func() { _ = lease.Unlock(ctx) }() // the guard's answer is the one that counts
	heedless := context.WithoutCancel(lease.Context())
	return guard.Do(heedless, key, func(tx redis.Cmdable) error {
		n, err := rdb.Get(ctx, key).Int()
		if err != nil && !errors.Is(err, redis.Nil) {
			return err
		}
		if between != nil {
			between()
		}
		return tx.Set(ctx, key, n+1, 0).Err()
	})
}
