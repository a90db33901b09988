package holdfast_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-lock/holdfast"
)

func TestGrantIsPassedForABoundedTurn(t *testing.T) {
	inWorld(t, func(w *world) {
		p, other := w.process(), w.process()
		lease := w.lock(p, "x")
		var line []*waiter
		for range 40 {
			line = append(line, w.enqueue(p, "x"))
		}
		outsider := w.enqueue(other, "x")
		for _, next := range line[:31] {
			previous := lease
			w.unlock(previous)
			lease = w.granted(next)
			require.Equal(w, previous.Fence()+1, lease.Fence())
			require.Error(w, previous.Context().Err())
			require.False(w, previous.Until().After(time.Now()))
		}
		require.Equal(w, int32(1), p.store.acquires.Load())
		require.Zero(w, p.store.releases.Load())

		w.unlock(lease)
		require.Greater(w, w.granted(outsider).Fence(), lease.Fence())
		w.unlock(outsider.lease)
		require.Greater(w, w.granted(line[31]).Fence(), outsider.lease.Fence())
	})
}

func TestTurnEndsWithTime(t *testing.T) {
	inWorld(t, func(w *world) {
		p, other := w.process(), w.process()
		lease := w.lock(p, "x")
		local, outsider := w.enqueue(p, "x"), w.enqueue(other, "x")
		time.Sleep(5 * time.Millisecond)
		require.Len(w, w.entry("x").Waiters, 2, "the local waiter now has a place of its own")
		w.unlock(lease)
		require.False(w, local.returned())
		w.unlock(w.granted(outsider))
		w.granted(local)
	})
}

func TestBrokenGrantIsNotPassedOn(t *testing.T) {
	inWorld(t, func(w *world) {
		p, other := w.process(), w.process()
		stale := w.lock(p, "x")
		local := w.enqueue(p, "x")
		w.locks.Expire("x")
		rightful := w.lock(other, "x")
		time.Sleep(time.Second)
		require.ErrorIs(w, stale.Unlock(w.ctx), holdfast.ErrLost)
		require.False(w, local.returned())
		w.unlock(rightful)
		require.Greater(w, w.granted(local).Fence(), rightful.Fence())
	})
}

func TestGrantIsPassedOnlyBetweenEqualPlainCalls(t *testing.T) {
	for name, options := range map[string][2][]holdfast.Option{
		"TTL":         {{holdfast.TTL(300 * time.Millisecond)}, {holdfast.TTL(time.Minute)}},
		"Label":       {{holdfast.Label("a")}, {holdfast.Label("b")}},
		"Try":         {{holdfast.Wait(0)}, nil},
		"AtMost":      {{holdfast.AtMost(time.Minute)}, {holdfast.AtMost(time.Minute)}},
		"AtLeast":     {{holdfast.AtLeast(time.Millisecond)}, {holdfast.AtLeast(time.Millisecond)}},
		"StrictOrder": {{holdfast.StrictOrder()}, {holdfast.StrictOrder()}},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				p := w.process()
				first := w.lock(p, "x", options[0]...)
				second := w.enqueue(p, "x", options[1]...)
				w.unlock(first)
				require.Equal(w, int32(1), p.store.releases.Load())
				time.Sleep(time.Millisecond)
				w.unlock(w.granted(second))
				time.Sleep(time.Millisecond)
				synctest.Wait()
				require.True(w, p.Idle())
			})
		})
	}
}

func TestPlaceInLineOutlivesTheWaiterThatTookIt(t *testing.T) {
	inWorld(t, func(w *world) {
		holder, p, latecomer := w.process(), w.process(), w.process()
		lease := w.lock(holder, "x")
		quitter, stayer := w.enqueue(p, "x"), w.enqueue(p, "x")
		late := w.enqueue(latecomer, "x")
		quitter.cancel()
		require.True(w, quitter.returned())
		require.ErrorIs(w, quitter.err, context.Canceled)
		w.unlock(lease)
		require.False(w, late.returned())
		w.granted(stayer)
	})
}

func TestIdleWaitersOfOneProcessShareOneRecheck(t *testing.T) {
	inWorld(t, func(w *world) {
		p := w.process()
		w.lock(w.process(), "x")
		for range 200 {
			w.enqueue(p, "x")
		}
		time.Sleep(10*time.Second + time.Millisecond)
		require.Equal(w, int32(11), p.store.acquires.Load())
	})
}
