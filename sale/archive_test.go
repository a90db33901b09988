package sale_test

import (
	"context"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-lock/holdfast/sale"
)

// memory is a user's own archive, of one sale id.
type memory struct {
	mu      sync.Mutex
	retired map[string]bool // by incarnation
}

func newMemory() *memory { return &memory{retired: map[string]bool{}} }

func (m *memory) Admit(_ context.Context, info sale.Info) (lost string, _ error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if !m.retired[info.Incarnation] {
		m.retired[info.Incarnation] = false
	}
	for other, retired := range m.retired {
		if !retired && other != info.Incarnation {
			lost = other
		}
	}
	return lost, nil
}

func (m *memory) Retire(_ context.Context, _, incarnation string) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.retired[incarnation] = true
	return nil
}

func (m *memory) Reinstate(_ context.Context, info sale.Info) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	for other := range m.retired {
		m.retired[other] = true
	}
	m.retired[info.Incarnation] = false
	return nil
}

// intercepted calls before ahead of each Admit, which fails if that does.
type intercepted struct {
	*memory
	before func(sale.Info) error
}

func (a intercepted) Admit(ctx context.Context, info sale.Info) (string, error) {
	if err := a.before(info); err != nil {
		return "", err
	}
	return a.memory.Admit(ctx, info)
}

func down(sale.Info) error { return sale.ErrUnavailable }

// guarded returns another shop, which has archive as its guard.
func (f *fixture) guarded(archive sale.Archive, options ...sale.Option) *fixture {
	other := f.through(f.redis, options...)
	other.Guard(archive)
	return other
}

// loseSale has Redis lose a sale that archive knows, after it has sold a unit.
func (f *fixture) loseSale(archive sale.Archive) sale.Snapshot {
	order, kept := f.guarded(archive).buy("first", 1, "k"), newTable()
	kept.info, kept.orders[order.ID] = f.status().Info, order
	require.NoError(f.t, f.redis.FlushAll(f.ctx).Err())
	return kept.snapshot()
}

func TestGuardedCreateOpensNothingBeforeTheArchiveHasAnswered(t *testing.T) {
	bySegments(t, func(t *testing.T, segments int) {
		f, archive := newFixture(t, sale.Spec{Stock: 1, Segments: segments}), newMemory()
		spec := f.loseSale(archive).Spec
		require.ErrorIs(t, f.guarded(intercepted{archive, down}, sale.Patience(0)).Create(f.ctx, spec), sale.ErrUnavailable)
		f.refuse("second", 1, sale.ErrUnknownSale)
		require.ErrorIs(t, f.guarded(archive).Create(f.ctx, spec), sale.ErrDamaged)
		f.refuse("second", 1, sale.ErrDamaged)
	})
}

func TestDeletingASaleThatNeverOpenedFreesItsID(t *testing.T) {
	f, archive := newFixture(t, sale.Spec{Stock: 1}), newMemory()
	spec := f.status().Spec
	require.NoError(t, f.Delete(f.ctx, "phone"))
	unheard := intercepted{archive, func(info sale.Info) error {
		_, _ = archive.Admit(f.ctx, info)
		return sale.ErrUnavailable
	}}
	require.ErrorIs(t, f.guarded(unheard, sale.Patience(0)).Create(f.ctx, spec), sale.ErrUnavailable)
	require.NoError(t, f.Delete(f.ctx, "phone"))
	require.NoError(t, f.guarded(archive).Create(f.ctx, spec))
}

func TestRestoredSaleIsNotBarredByTheOneThatItReplaced(t *testing.T) {
	for name, guarded := range map[string]bool{"guarded": true, "unguarded": false} {
		t.Run(name, func(t *testing.T) {
			f, archive := newFixture(t, sale.Spec{Stock: 2}), newMemory()
			snapshot, shop := f.loseSale(archive), f.guarded(archive)
			require.ErrorIs(t, shop.Create(f.ctx, snapshot.Spec), sale.ErrDamaged)
			if guarded {
				f = shop
			}
			_, err := f.Restore(f.ctx, snapshot)
			require.NoError(t, err)
			require.NoError(t, f.Resume(f.ctx, "phone"))
			shop.buy("second", 1, "k")
			shop.refuse("third", 1, sale.ErrSoldOut)
		})
	}
}

func TestSaleThatWasDeletedAndRestoredIsGuardedAgain(t *testing.T) {
	archive := newMemory()
	f := newFixture(t, sale.Spec{Stock: 2}).guarded(archive)
	snapshot := f.loseSale(archive)
	require.NoError(t, archive.Retire(f.ctx, "phone", snapshot.Incarnation))
	_, err := f.Restore(f.ctx, snapshot)
	require.NoError(t, err)
	require.NoError(t, f.redis.FlushAll(f.ctx).Err())
	require.ErrorIs(t, f.Create(f.ctx, snapshot.Spec), sale.ErrDamaged)
}

func TestSlowProcessDoesNotUndoTheArchivesAnswer(t *testing.T) {
	f, archive := newFixture(t, sale.Spec{Stock: 2}), newMemory()
	require.NoError(t, f.redis.ScriptLoad(f.ctx, sale.LuaSource("set")).Err())
	slow, proxy := f.behindProxy(sale.Patience(0))
	slow.Guard(archive)
	trap := proxy.StrandRequest("asked")
	slow.refuse("a", 1, sale.ErrUnavailable)
	f.guarded(archive).buy("a", 1, "k")
	trap.Release()
	<-trap.Done()
	f.guarded(intercepted{archive, down}, sale.Patience(0)).buy("b", 1, "k")
}

func TestServicesThatStartTogetherAgree(t *testing.T) {
	archive, spec := newMemory(), sale.Spec{ID: "phone", Stock: 100, Segments: 3}
	f := newFixture(t, spec)
	start := func(want error) {
		services, failures := make([]*fixture, 8), make([]error, 8)
		for i := range services {
			services[i] = f.guarded(archive)
		}
		together(len(services), func(i int) { failures[i] = services[i].Create(f.ctx, spec) })
		for i, service := range services {
			require.ErrorIs(t, failures[i], want)
			_, err := service.try("u", 1, "")
			require.ErrorIs(t, err, want)
		}
	}
	for range 5 {
		require.NoError(t, f.Discard(f.ctx, "phone"))
		start(nil)
	}
	require.NoError(t, f.redis.FlushAll(f.ctx).Err())
	start(sale.ErrDamaged)
}

// slowToRetire calls meanwhile ahead of each Retire.
type slowToRetire struct {
	*memory
	meanwhile func()
}

func (a slowToRetire) Retire(ctx context.Context, id, incarnation string) error {
	a.meanwhile()
	return a.memory.Retire(ctx, id, incarnation)
}

func TestLateWordOfADeletionLeavesARestoredSaleGuarded(t *testing.T) {
	archive, kept := newMemory(), newTable()
	f := newFixture(t, sale.Spec{Stock: 2}).guarded(archive)
	f.buy("first", 1, "k")
	kept.info = f.status().Info
	restore := func() {
		_, err := f.Restore(f.ctx, kept.snapshot())
		require.NoError(t, err)
	}
	require.NoError(t, f.guarded(slowToRetire{archive, restore}).Discard(f.ctx, "phone"))
	require.NoError(t, f.redis.FlushAll(f.ctx).Err())
	require.ErrorIs(t, f.Create(f.ctx, kept.info.Spec), sale.ErrDamaged)
}
