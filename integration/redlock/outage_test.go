package redlock_test

import (
	"context"
	"runtime"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/holdfast-lock/holdfast"
	"github.com/holdfast-lock/holdfast/integration/faultproxy"
	"github.com/holdfast-lock/holdfast/redlock"
)

// Any call that waited for a frozen node would wait for an hour.
func TestNothingWaitsForAFrozenMinority(t *testing.T) {
	t.Parallel()
	n := startNodes(t, 5)
	p, rival := n.matureProcess(redlock.NodeTimeout(time.Hour)), n.matureProcess(redlock.NodeTimeout(time.Hour))
	held := n.lock(p, "held", holdfast.TTL(time.Minute))
	n.awaitKeys("lock:held", 5)
	each(append(p.proxies[3:], rival.proxies[3:]...), (*faultproxy.Proxy).Freeze)

	lease := n.lock(p, "x", holdfast.TTL(3*time.Second))
	_, err := rival.TryLock(t.Context(), "x")
	require.ErrorIs(t, err, holdfast.ErrBusy)
	first := lease.Until()
	n.eventually("a renewal", func() bool { return lease.Until().After(first) })
	require.NoError(t, lease.Unlock(t.Context()))
	require.NoError(t, held.Unlock(t.Context()))

	each(p.proxies, (*faultproxy.Proxy).Heal)
	require.Eventually(t, func() bool { return len(n.keys(t, "lock:held")) == 0 }, 40*time.Second, 10*time.Millisecond)
}

func TestFrozenMajorityIsUnavailableAndHoldsAreCleared(t *testing.T) {
	t.Parallel()
	n := startNodes(t, 5)
	p := n.matureProcess(redlock.NodeTimeout(time.Second))
	n.lock(p, "held", holdfast.TTL(time.Minute))
	n.awaitKeys("lock:held", 5)
	each(p.proxies[2:], (*faultproxy.Proxy).Freeze)
	for _, name := range []string{"free", "held"} {
		_, err := p.TryLock(t.Context(), name, holdfast.TTL(time.Minute))
		require.ErrorIs(t, err, holdfast.ErrUnavailable)
		require.NotErrorIs(t, err, holdfast.ErrBusy)
	}
	cleared := func() bool { return len(n.keys(t, "lock:free")) == 0 }
	require.Eventually(t, cleared, 20*time.Second, 10*time.Millisecond)

	// What the frozen nodes were sent now arrives, and is taken back too.
	each(p.proxies, (*faultproxy.Proxy).Heal)
	n.lock(p, "after")
	require.Eventually(t, cleared, 20*time.Second, 10*time.Millisecond)
}

// It is not parallel, because it measures the whole process.
func TestNothingPilesUpBehindFrozenNodes(t *testing.T) {
	const timeout = 200 * time.Millisecond
	n := startNodes(t, 3)
	p := n.matureProcess(redlock.NodeTimeout(timeout))
	cycles := func(count int) (goroutines int, heap uint64) {
		var group errgroup.Group
		for worker := range 50 {
			group.Go(func() (err error) {
				for i := 0; i < count/50 && err == nil; i++ {
					err = p.Do(t.Context(), strconv.Itoa(worker), nothing)
				}
				return err
			})
		}
		require.NoError(t, group.Wait())
		heap = liveHeap()
		return runtime.NumGoroutine(), heap
	}
	goroutines, heap := cycles(500)
	p.proxies[0].Freeze()
	for frozen := time.Now(); time.Since(frozen) < 2*timeout; {
		cycles(50)
	}
	const count, bytesPerCycle = 6000, 1000 // what a cycle would cost if it were kept
	laterGoroutines, laterHeap := cycles(count)
	require.Less(t, laterGoroutines, goroutines+100)
	require.Less(t, laterHeap, heap+count*bytesPerCycle/2)
}

func liveHeap() uint64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return stats.HeapAlloc
}

// It is not parallel, because it measures the whole process.
func TestALeaseKeepsNoEarlierTrafficInMemory(t *testing.T) {
	const workers, cycles, bytesPerCycle = 50, 120, 1000 // what a cycle would cost if it were kept
	p := startNodes(t, 3).matureProcess()
	require.NoError(t, p.Do(t.Context(), "first", nothing))
	heap := liveHeap()
	var group errgroup.Group
	leases := make([]*holdfast.Lease, workers)
	for worker := range workers {
		group.Go(func() (err error) {
			for i := 0; i < cycles && err == nil; i++ {
				err = p.Do(t.Context(), strconv.Itoa(worker), nothing)
			}
			if err == nil {
				leases[worker], err = p.Lock(t.Context(), strconv.Itoa(worker))
			}
			return err
		})
	}
	require.NoError(t, group.Wait())
	require.Less(t, liveHeap(), heap+workers*cycles*bytesPerCycle/2)
	for _, lease := range leases {
		require.NoError(t, lease.Unlock(t.Context()))
	}
}

func TestCloseReleasesOnEveryNode(t *testing.T) {
	t.Parallel()
	n := startNodes(t, 3)
	p := n.matureProcess()
	lease := n.lock(p, "x")
	n.awaitKeys("lock:x", 3)
	p.proxies[0].SetLatency(100 * time.Millisecond)
	require.NoError(t, lease.Unlock(t.Context()))
	require.NoError(t, p.Close())
	require.Empty(t, n.keys(t, "lock:x"))
}

func TestInspectGivesUpOnSilentNodes(t *testing.T) {
	t.Parallel()
	p := startNodes(t, 1).process(redlock.NodeTimeout(50 * time.Millisecond))
	p.proxies[0].Freeze()
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
	defer cancel()
	_, err := p.Inspect(ctx, "x")
	require.ErrorIs(t, err, holdfast.ErrUnavailable)
}

func TestListGivesUpOnSilentNodes(t *testing.T) {
	t.Parallel()
	p := startNodes(t, 3).process(redlock.NodeTimeout(50 * time.Millisecond))
	each(p.proxies[1:], (*faultproxy.Proxy).Freeze)
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
	defer cancel()
	_, err := p.names(ctx)
	require.ErrorIs(t, err, holdfast.ErrUnavailable)
	require.ErrorContains(t, err, "no answer in time")
}

// The node takes longer than its timeout over the whole listing, most of whose pages are empty.
func TestListOutlastsTheTimeoutOnANodeThatAnswers(t *testing.T) {
	t.Parallel()
	const timeout, pages, pageSize = 3 * time.Second, 40, 512
	n := startNodes(t, 1)
	p := n.process(redlock.NodeTimeout(timeout))
	n.lock(p, "x", holdfast.TTL(time.Minute))
	require.NoError(t, n.admins[0].Eval(t.Context(), "for i = 1, ARGV[1] do redis.call('SET', i, '') end return 0", nil, pages*pageSize).Err())
	p.proxies[0].SetLatency(timeout / (pages - 5))
	started := time.Now()
	names, err := p.names(t.Context())
	require.NoError(t, err)
	require.Equal(t, []string{"x"}, names)
	require.Greater(t, time.Since(started), timeout)
}

func (p process) names(ctx context.Context) (names []string, _ error) {
	for entry, err := range p.List(ctx, "") {
		if err != nil {
			return nil, err
		}
		names = append(names, entry.Name)
	}
	return names, nil
}
