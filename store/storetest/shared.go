package storetest

import (
	"context"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-lock/holdfast"
)

func readersShareAndExcludeWriters(s *suite) {
	a, b, name := s.process(), s.process(), s.name("x")
	writer := s.lock(a, name)
	s.requireBusy(b, name, holdfast.Shared())
	first, second := s.enqueue(a, name, holdfast.Shared()), s.enqueue(b, name, holdfast.Shared())
	s.unlock(writer)
	readers := []*holdfast.Lease{s.granted(first), s.granted(second)}
	readers = append(readers, s.lock(b, name, holdfast.Shared()))
	highest := writer.Fence()
	for _, reader := range readers {
		require.Greater(s, reader.Fence(), writer.Fence())
		highest = max(highest, reader.Fence())
		s.requireBusy(a, name)
		s.unlock(reader)
	}
	writer = s.lock(a, name, holdfast.Wait(patience/3))
	require.Greater(s, writer.Fence(), highest)
	s.unlock(writer)
	s.requireNothingLeft()
}

func queuedWriterGoesBeforeReaders(s *suite) {
	s.skipIf(s.NoLine, "NoLine")
	readers, writers, name := s.process(holdfast.Shared()), s.process(), s.name("x")
	early := s.lock(readers, name)
	writer := s.enqueue(writers, name)
	late := s.enqueue(readers, name)

	nested, err := readers.Lock(early.Context(), name)
	require.NoError(s, err, "a reader that re-enters must not queue behind the writer")
	s.unlock(nested)
	s.unlock(early)
	lease := s.granted(writer)
	s.requireWaiting(late)
	s.unlock(lease)
	early = s.granted(late)

	// Readers go on if the writer gives up, or dies.
	writer = s.enqueue(writers, name)
	late = s.enqueue(readers, name)
	writer.cancel()
	s.unlock(s.granted(late))
	s.enqueue(writers, name, holdfast.TTL(s.TTL))
	late = s.enqueue(readers, name)
	writers.Freeze()
	s.unlock(s.granted(late))
	s.unlock(early)
}

func deadReaderIsFreed(s *suite) {
	dead, live, name := s.process(), s.process(), s.name("x")
	corpse := s.lock(dead, name, holdfast.Shared(), holdfast.TTL(s.TTL))
	// This reader's long lease must not keep the name after it has left.
	reader := s.lock(live, name, holdfast.Shared())
	dead.Freeze()
	s.unlock(reader)
	writer := s.lock(live, name, holdfast.Wait(s.TTL+patience/2))
	require.ErrorIs(s, context.Cause(corpse.Context()), holdfast.ErrLost)
	s.unlock(writer)
}

func smallestLimitCounts(s *suite) {
	s.skipIf(s.NoLimit, "NoLimit")
	a, b, name := s.process(), s.process(), s.name("x")
	wide := s.lock(a, name, holdfast.Limit(5))
	narrow := s.lock(b, name, holdfast.Limit(2))
	s.requireBusy(a, name, holdfast.Limit(5))
	s.requireBusy(a, name, holdfast.Shared())
	s.unlock(narrow)
	second := s.lock(b, name, holdfast.Limit(5))
	s.requireBusy(b, name, holdfast.Limit(2))
	third := s.lock(b, name, holdfast.Limit(3))
	for _, lease := range []*holdfast.Lease{wide, second, third} {
		s.unlock(lease)
	}
	s.requireNothingLeft()
}

func permitsOfTheDeadReturn(s *suite) {
	s.skipIf(s.NoLimit, "NoLimit")
	options := []holdfast.Option{holdfast.Limit(3), holdfast.TTL(s.TTL)}
	dead, live, name := s.process(options...), s.process(options...), s.name("x")
	corpses := []*holdfast.Lease{s.lock(dead, name), s.lock(dead, name)}
	survivor := s.lock(live, name)
	s.requireBusy(live, name)
	started := time.Now()
	dead.Freeze()

	heirs := []*holdfast.Lease{s.lock(live, name), s.lock(live, name)}
	for _, corpse := range corpses {
		require.ErrorIs(s, context.Cause(corpse.Context()), holdfast.ErrLost)
	}
	throughout(2*s.TTL-time.Since(started), func() { s.requireBusy(live, name) })
	s.unlock(survivor)
	s.unlock(survivor)
	heirs = append(heirs, s.lock(live, name))
	s.requireBusy(live, name)
	for _, heir := range heirs {
		s.unlock(heir)
	}
}
