package batch_test

import (
	"context"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-lock/holdfast/internal/batch"
	"github.com/holdfast-lock/holdfast/internal/interrupt"
	"github.com/holdfast-lock/holdfast/store"
)

// rig is a Batcher whose flushes end when the test lets them.
type rig struct {
	*batch.Batcher[int]
	t       *testing.T
	flushes chan []int
	land    chan struct{}
}

func withRig(t *testing.T, flights int, test func(r rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := rig{t: t, flushes: make(chan []int, 100), land: make(chan struct{})}
		r.Batcher = batch.New(batch.Config{Size: 4, Flights: flights, Enough: 3, Far: time.Millisecond},
			func(ctx context.Context, items []int) {
				r.flushes <- slices.Clone(items)
				select {
				case <-r.land:
				case <-ctx.Done():
				}
			})
		defer r.Close()
		test(r)
	})
}

type outcome struct {
	inFlight <-chan struct{}
	err      error
}

func (r rig) submit(ctx context.Context, items ...int) <-chan outcome {
	outcomes := make(chan outcome, len(items))
	for _, item := range items {
		go func() {
			inFlight, err := r.Do(ctx, item)
			outcomes <- outcome{inFlight, err}
		}()
		synctest.Wait()
	}
	return outcomes
}

func (r rig) requireFlushes(want ...[]int) {
	r.t.Helper()
	synctest.Wait()
	var got [][]int
	for len(r.flushes) > 0 {
		got = append(got, <-r.flushes)
	}
	require.Equal(r.t, want, got)
}

func TestLoneItemGoesAtOnceAndTheRestGather(t *testing.T) {
	withRig(t, 1, func(r rig) {
		first := r.submit(r.t.Context(), 1)
		r.submit(r.t.Context(), 2, 3, 4, 5, 6)
		r.requireFlushes([]int{1})
		r.land <- struct{}{}
		require.NoError(r.t, (<-first).err)
		r.requireFlushes([]int{2, 3, 4, 5})
		r.land <- struct{}{}
		r.requireFlushes([]int{6})
	})
}

func TestSecondFlightLeavesWhenBigOrOldEnough(t *testing.T) {
	withRig(t, 3, func(r rig) {
		r.submit(r.t.Context(), 1, 2, 3, 4, 5)
		r.requireFlushes([]int{1}, []int{2, 3, 4})
		time.Sleep(5 * time.Millisecond)
		r.requireFlushes([]int{5})
	})
}

func TestNothingWaitsForAFlightToAFarServer(t *testing.T) {
	withRig(t, 3, func(r rig) {
		r.submit(r.t.Context(), 0)
		time.Sleep(time.Millisecond)
		r.land <- struct{}{}
		r.requireFlushes([]int{0})
		r.submit(r.t.Context(), 1, 2)
		r.requireFlushes([]int{1}, []int{2})
	})
}

func TestAServerCountsAsNearOnceFarIsRaised(t *testing.T) {
	withRig(t, 3, func(r rig) {
		r.submit(r.t.Context(), 0)
		time.Sleep(time.Millisecond)
		r.land <- struct{}{}
		r.requireFlushes([]int{0})
		r.SetFar(2 * time.Millisecond)
		r.submit(r.t.Context(), 1, 2)
		r.requireFlushes([]int{1})
	})
}

func TestBatchesToAFarServerAreSpacedWiderWhenItIsBusy(t *testing.T) {
	const roundTrip = 24 * time.Millisecond
	for lastFlight, spacing := range map[time.Duration]time.Duration{roundTrip: roundTrip / 8, 5 * roundTrip: roundTrip / 3} {
		withRig(t, 8, func(r rig) {
			for _, took := range []time.Duration{roundTrip, lastFlight} {
				r.submit(r.t.Context(), 0)
				time.Sleep(took)
				r.land <- struct{}{}
				r.requireFlushes([]int{0})
			}
			r.submit(r.t.Context(), 1, 2, 3, 4, 5)
			time.Sleep(spacing - time.Microsecond)
			r.requireFlushes([]int{1}, []int{2}, []int{3})
			time.Sleep(time.Millisecond)
			r.requireFlushes([]int{4, 5})
		})
	}
}

func TestStalledFlightsDoNotHoldUpTheNext(t *testing.T) {
	withRig(t, 1, func(r rig) {
		r.submit(r.t.Context(), 1, 2)
		r.requireFlushes([]int{1})
		time.Sleep(250 * time.Millisecond)
		r.requireFlushes([]int{2})
	})
}

func TestDeadConnectionsStopCountingOnceTheServerAnswers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := batch.New(batch.Config{Size: 1, Flights: 1}, func(ctx context.Context, items []int) {
			if items[0] == 0 {
				<-ctx.Done()
			}
		})
		defer b.Close()
		go func() { _, _ = b.Do(t.Context(), 0) }()
		synctest.Wait()
		started := time.Now()
		for item := 1; item < 10; item++ {
			_, err := b.Do(t.Context(), item)
			require.NoError(t, err)
		}
		require.Equal(t, 250*time.Millisecond, time.Since(started))
	})
}

func TestCallerThatLeavesLearnsWhetherItsItemWasSent(t *testing.T) {
	withRig(t, 1, func(r rig) {
		ctx, cancel := context.WithCancel(r.t.Context())
		sent, unsent := r.submit(ctx, 1), r.submit(interrupt.NewEither(r.t.Context(), ctx), 2)
		r.submit(r.t.Context(), 3)
		cancel()
		require.Equal(r.t, outcome{nil, context.Canceled}, <-unsent)
		abandoned := <-sent
		require.ErrorIs(r.t, abandoned.err, context.Canceled)
		r.land <- struct{}{}
		<-abandoned.inFlight
		r.requireFlushes([]int{1}, []int{3})
	})
}

func TestCloseFailsWhatWasNotSent(t *testing.T) {
	withRig(t, 1, func(r rig) {
		r.submit(r.t.Context(), 1)
		unsent := r.submit(r.t.Context(), 2)
		r.Close()
		require.Equal(r.t, outcome{nil, store.ErrClosed}, <-unsent)
		require.Equal(r.t, outcome{nil, store.ErrClosed}, <-r.submit(r.t.Context(), 3))
	})
}

func (r rig) mayGoAlone() bool {
	_, allowed := r.BeginDirect()
	return allowed
}

func TestCallerSendsAloneOnlyWhileTrafficIsLight(t *testing.T) {
	withRig(t, 1, func(r rig) {
		for i := range 8 {
			require.False(r.t, r.mayGoAlone())
			done := r.submit(r.t.Context(), i)
			r.land <- struct{}{}
			<-done
			<-r.flushes
		}
		flight, allowed := r.BeginDirect()
		require.True(r.t, allowed)
		r.submit(r.t.Context(), 1, 2)
		r.requireFlushes()
		r.EndDirect(flight)
		r.requireFlushes([]int{1, 2})
		r.land <- struct{}{}
		synctest.Wait()
		require.False(r.t, r.mayGoAlone())
	})
}

func TestCallerLeavesAHungFlightWithinTenMilliseconds(t *testing.T) {
	withRig(t, 1, func(r rig) {
		var callers sync.WaitGroup
		// The pauses grow, so groups start at many points between two ticks, and later with the timer stopped.
		for item := range 100 {
			time.Sleep(time.Duration(item) * 130 * time.Microsecond)
			ctx, cancel := context.WithTimeout(r.t.Context(), time.Nanosecond)
			callers.Go(func() {
				defer cancel()
				started := time.Now()
				_, err := r.Do(ctx, item)
				assert.ErrorIs(r.t, err, context.DeadlineExceeded)
				assert.LessOrEqual(r.t, time.Since(started), 10*time.Millisecond)
			})
		}
		callers.Wait()
	})
}
