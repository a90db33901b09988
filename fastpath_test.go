package holdfast_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-lock/holdfast"
	"github.com/holdfast-lock/holdfast/store"
)

// instantStore grants everything and keeps nothing, so what is measured is the client.
type instantStore struct{ store.Store }

func (*instantStore) Acquire(_ context.Context, c *store.Claim) (store.State, error) {
	return store.State{Fence: 1, Since: time.Now(), TTL: c.TTL}, nil
}
func (*instantStore) Release(context.Context, *store.Claim, time.Duration) error { return nil }
func (*instantStore) Attach(store.Hooks)                                         {}
func (*instantStore) Close() error                                               { return nil }

func fastPaths(tb testing.TB) map[string]func() {
	ctx, locks := context.Background(), holdfast.New(new(instantStore))
	tb.Cleanup(func() { require.NoError(tb, locks.Close()) })
	must := func(err error) {
		if err != nil {
			tb.Fatal(err)
		}
	}
	unlock := func(lease *holdfast.Lease, err error) {
		must(err)
		must(lease.Unlock(ctx))
	}
	return map[string]func(){
		"Lock":    func() { unlock(locks.Lock(ctx, "x")) },
		"TryLock": func() { unlock(locks.TryLock(ctx, "x")) },
		"Do":      func() { must(locks.Do(ctx, "x", func(context.Context) error { return nil })) },
	}
}

func TestFastPathAllocations(t *testing.T) {
	most := map[string]float64{"Lock": 5, "TryLock": 3, "Do": 8}
	for name, call := range fastPaths(t) {
		require.LessOrEqual(t, testing.AllocsPerRun(1000, call), most[name], name)
	}
}

func BenchmarkFastPath(b *testing.B) {
	for name, call := range fastPaths(b) {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				call()
			}
		})
	}
}
