package storetest

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/holdfast-lock/holdfast"
)

// room is a critical section that checks who enters it.
type room struct {
	inside    atomic.Int32
	lastFence atomic.Int64
}

func (r *room) visit(fence int64) error {
	defer r.inside.Add(-1)
	if r.inside.Add(1) != 1 {
		return errors.New("two holders are inside")
	}
	if last := r.lastFence.Swap(fence); fence <= last {
		return fmt.Errorf("fence %d came after %d", fence, last)
	}
	time.Sleep(100 * time.Microsecond) // time for a wrong holder to be seen
	return nil
}

// crowd runs work rounds times on each of several goroutines in three processes.
func (s *suite) crowd(goroutines, rounds int, work func(p process, goroutine int) error) {
	var group errgroup.Group
	for range 3 {
		p := s.process()
		for goroutine := range goroutines {
			group.Go(func() error {
				for range rounds {
					if err := work(p, goroutine); err != nil {
						return err
					}
				}
				return nil
			})
		}
	}
	require.NoError(s, group.Wait())
}

func oneHolderAtATime(s *suite) {
	var r room
	s.crowd(17, 4, func(p process, goroutine int) error {
		var options []holdfast.Option
		if goroutine == 0 && !s.NoLine {
			options = append(options, holdfast.StrictOrder())
		}
		return p.Do(s.ctx, s.name("x"), func(ctx context.Context) error {
			return r.visit(holdfast.LeaseFrom(ctx).Fence())
		}, options...)
	})
	s.requireNothingLeft()
}

func tryIsBusyWhileHeld(s *suite) {
	a, b, name := s.process(), s.process(), s.name("x")
	first := s.lock(a, name)
	require.Positive(s, first.Fence())
	for _, p := range []process{a, b} {
		_, err := p.TryLock(s.ctx, name)
		require.ErrorIs(s, err, holdfast.ErrBusy)
		var refusal *holdfast.AcquireError
		require.ErrorAs(s, err, &refusal)
		require.Equal(s, name, refusal.Name)
		require.Positive(s, refusal.RetryAfter)
	}
	s.unlock(first)
	second := s.lock(b, name)
	require.Greater(s, second.Fence(), first.Fence())
	s.unlock(first)
	s.requireBusy(a, name)
	s.unlock(second)
	s.requireNothingLeft()
}

func namesAreExact(s *suite) {
	a, b := s.process(), s.process()
	var names []string
	for _, suffix := range []string{
		"", "a", "A", "a ", " a", "a/b", "a/", "a%2Fb", "/..", "\u00e9", "e\u0301", "\U0001F512", "\u9501", "\x00", "a\nb",
		":q", "fence", "{a}", "{", "}", "{}a", "a}b{c}", "*", "[a]", "%", "_", "'", `"`, `\`, "|",
		strings.Repeat("\u00e9", (512-len(s.marker))/2),
	} {
		names = append(names, s.name(suffix))
	}
	var leases []*holdfast.Lease
	for _, name := range names {
		lease, err := a.TryLock(s.ctx, name)
		require.NoError(s, err, "%q collides with another name", name)
		leases = append(leases, lease)
	}
	require.ElementsMatch(s, names, s.list(b, s.marker))
	for i, name := range names {
		s.requireBusy(b, name)
		s.unlock(leases[i])
	}
	s.requireNothingLeft()
}

func unlockIgnoresCancellation(s *suite) {
	a, b, name := s.process(), s.process(), s.name("x")
	ctx, cancel := context.WithCancel(s.ctx)
	lease, err := a.Lock(ctx, name)
	require.NoError(s, err)
	cancel()
	require.NoError(s, lease.Context().Err(), "the context of Lock bounds the wait alone")
	require.NoError(s, lease.Unlock(ctx))
	s.unlock(s.lock(b, name, holdfast.Wait(patience/3)))
}
