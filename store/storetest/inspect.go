package storetest

import (
	"context"
	"os"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-lock/holdfast"
	"github.com/holdfast-lock/holdfast/store"
)

func (s *suite) list(p process, prefix string) (names []string) {
	s.Helper()
	for entry, err := range p.List(s.ctx, prefix) {
		require.NoError(s, err)
		require.NotEmpty(s, entry.Holders, "%q", entry.Name)
		names = append(names, entry.Name)
	}
	return names
}

func inspectShowsHoldersAndWaiters(s *suite) {
	a, b, name := s.process(), s.process(), s.name("x")
	require.Empty(s, s.inspect(b, name).Holders)
	const label = "nightly | \"report\"\n100% \u9501"
	lease := s.lock(a, name, holdfast.Label(label))
	waiting := s.enqueue(b, name, holdfast.Label("reader"), holdfast.Shared())

	host, err := os.Hostname()
	require.NoError(s, err)
	entry := s.inspect(b, name)
	require.Equal(s, name, entry.Name)
	require.Len(s, entry.Holders, 1)
	holder := entry.Holders[0]
	require.Equal(s, store.Owner{Host: host, PID: os.Getpid(), Label: label}, holder.Owner)
	require.Equal(s, 1, holder.Limit)
	require.Equal(s, lease.Fence(), holder.Fence)
	require.WithinDuration(s, time.Now(), holder.Since, 3*patience)
	require.GreaterOrEqual(s, holder.Left, time.Duration(0))
	require.False(s, holder.Ending || holder.Foreign)
	if !s.NoLine {
		require.Equal(s, "reader", entry.Waiters[0].Label)
		require.Equal(s, store.Unlimited, entry.Waiters[0].Limit)
	}

	s.unlock(lease)
	s.granted(waiting)
	s.lock(a, name, holdfast.Shared())
	s.await("both readers to show", func() bool { return len(s.inspect(b, name).Holders) == 2 })
}

func listFindsByPrefix(s *suite) {
	a, b := s.process(), s.process()
	for _, suffix := range []string{"a*1", "a*2", "ab", "a_", "a%", "b"} {
		s.lock(a, s.name(suffix))
	}
	s.unlock(s.lock(a, s.name("a*gone")))
	s.lock(a, s.name("a*1"+"/shared"), holdfast.Shared())
	s.await("the released name to go", func() bool { return len(s.list(b, s.name("a*g"))) == 0 })
	require.ElementsMatch(s, []string{s.name("a*1"), s.name("a*2"), s.name("a*1/shared")}, s.list(b, s.name("a*")))
	require.Equal(s, []string{s.name("a_")}, s.list(b, s.name("a_")))
	require.Equal(s, []string{s.name("a%")}, s.list(b, s.name("a%")))
	require.Empty(s, s.list(b, s.name("A")))
	for range b.List(s.ctx, s.marker) {
		break // stopping early must be safe
	}
}

func breakNeverMakesTwoLiveHolders(s *suite) {
	a, b := s.process(holdfast.TTL(s.TTL)), s.process()
	held, err := b.Break(s.ctx, s.name("free"))
	require.NoError(s, err)
	require.False(s, held)

	broken := map[string][]*holdfast.Lease{
		s.name("exclusive"): {s.lock(a, s.name("exclusive"))},
		s.name("shared"):    {s.lock(a, s.name("shared"), holdfast.Shared()), s.lock(a, s.name("shared"), holdfast.Shared())},
	}
	for name := range broken {
		held, err = b.Break(s.ctx, name)
		require.NoError(s, err)
		require.True(s, held)
	}
	for name, leases := range broken {
		next := s.lock(b, name)
		for _, lease := range leases {
			require.ErrorIs(s, context.Cause(lease.Context()), holdfast.ErrLost)
			require.Greater(s, next.Fence(), lease.Fence())
			require.ErrorIs(s, lease.Unlock(s.ctx), holdfast.ErrLost)
		}
		s.unlock(next)
	}
	s.requireNothingLeft()
}

func breakNowFreesAtOnce(s *suite) {
	a, b, name := s.process(), s.process(), s.name("x")
	breakNow := func(name string) {
		held, err := b.BreakNow(s.ctx, name)
		require.NoError(s, err)
		require.True(s, held)
	}
	lease := s.lock(a, name)
	waiting := s.enqueue(b, name, holdfast.Wait(patience/2))
	breakNow(name)
	next := s.granted(waiting)
	require.Greater(s, next.Fence(), lease.Fence())
	_ = lease.Unlock(s.ctx) // ErrLost, if the store can tell
	s.requireBusy(a, name)
	s.unlock(next)

	// A holder learns of it at its next renewal, and does not take the name back.
	lease = s.lock(a, name, holdfast.TTL(s.TTL))
	breakNow(name)
	s.awaitClosed(lease.Context().Done(), "the broken lease to end")
	require.ErrorIs(s, context.Cause(lease.Context()), holdfast.ErrLost)
	s.requireNothingLeft()
}
