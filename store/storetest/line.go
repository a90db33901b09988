package storetest

import (
	"context"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-lock/holdfast"
)

func waitersAreServedInOrder(s *suite) {
	s.skipIf(s.NoLine, "NoLine")
	processes := []process{s.process(holdfast.StrictOrder()), s.process(holdfast.StrictOrder())}
	name := s.name("x")
	lease := s.lock(processes[0], name)
	var line []*pending
	for _, i := range []int{1, 0, 0, 1, 0} {
		line = append(line, s.enqueue(processes[i], name))
	}
	for i, next := range line {
		s.unlock(lease)
		s.requireBusy(processes[0], name) // nobody cuts in
		previous := lease
		lease = s.granted(next)
		require.Greater(s, lease.Fence(), previous.Fence())
		for _, behind := range line[i+1:] {
			s.requireWaiting(behind)
		}
	}
	s.unlock(lease)
	s.requireNothingLeft()
}

func cancelledWaiterLeavesNoPlace(s *suite) {
	a, b, c, name := s.process(), s.process(), s.process(), s.name("x")
	lease := s.lock(a, name)
	quitter := s.enqueue(b, name)
	stayer := s.enqueue(c, name)
	quitter.cancel()
	s.awaitClosed(quitter.done, "the cancelled wait to end")
	require.ErrorIs(s, quitter.err, context.Canceled)
	if !s.NoLine {
		s.awaitWaiters(a, name, 1)
	}
	s.unlock(lease)
	s.unlock(s.granted(stayer))
	s.requireNothingLeft()
}

func deadWaitersDelayLittle(s *suite) {
	s.skipIf(s.NoLine, "NoLine")
	a, dead, live, name := s.process(), s.process(), s.process(), s.name("x")
	lease := s.lock(a, name)
	const corpses = 12
	for range corpses {
		s.enqueue(dead, name, holdfast.StrictOrder(), holdfast.TTL(s.TTL))
	}
	waiting := s.enqueue(live, name)
	dead.Freeze()
	s.unlock(lease)
	released := time.Now()
	s.unlock(s.granted(waiting))
	require.Less(s, time.Since(released), corpses*s.TTL*2/3, "the dead waiters each took a turn")
}
