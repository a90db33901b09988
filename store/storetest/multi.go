package storetest

import (
	"context"
	"errors"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-lock/holdfast"
)

func lockAllIsAllOrNone(s *suite) {
	a, b := s.process(), s.process()
	names := []string{s.name("c"), s.name("a"), s.name("b"), s.name("a")}
	blocker := s.lock(b, s.name("b"))
	options := []holdfast.Option{holdfast.Wait(0)}
	if !s.NoKeep {
		options = append(options, holdfast.AtLeast(time.Hour)) // which a roll-back ignores
	}
	_, err := a.LockAll(s.ctx, names, options...)
	require.ErrorIs(s, err, holdfast.ErrBusy)
	s.unlock(s.lock(b, s.name("a"), holdfast.Wait(patience/3)))
	s.unlock(s.lock(b, s.name("c"), holdfast.Wait(patience/3)))

	waiting := s.start(func(ctx context.Context) (*holdfast.Lease, error) { return a.LockAll(ctx, names) })
	s.unlock(blocker)
	lease := s.granted(waiting)
	require.Equal(s, []string{s.name("a"), s.name("b"), s.name("c")}, lease.Names())
	require.Greater(s, lease.FenceOf(s.name("b")), blocker.Fence())
	for _, name := range names {
		s.requireBusy(b, name)
	}
	s.unlock(lease)
	s.requireNothingLeft()
}

func (s *suite) rooms() ([]string, map[string]*room) {
	names := []string{s.name("a"), s.name("b"), s.name("c")}
	return names, map[string]*room{names[0]: {}, names[1]: {}, names[2]: {}}
}

func lockAllNeverDeadlocks(s *suite) {
	names, rooms := s.rooms()
	s.crowd(3, 4, func(p process, goroutine int) error {
		pair := []string{names[goroutine], names[(goroutine+1)%len(names)]}
		return p.DoAll(s.ctx, pair, func(ctx context.Context) error {
			lease := holdfast.LeaseFrom(ctx)
			return errors.Join(rooms[pair[0]].visit(lease.FenceOf(pair[0])), rooms[pair[1]].visit(lease.FenceOf(pair[1])))
		})
	})
	s.requireNothingLeft()
}

func lockAnyUnderLoad(s *suite) {
	names, rooms := s.rooms()
	s.crowd(3, 4, func(p process, _ int) error {
		lease, err := p.LockAny(s.ctx, names)
		if err != nil {
			return err
		}
		return errors.Join(rooms[lease.Name()].visit(lease.Fence()), lease.Unlock(s.ctx))
	})
	s.requireNothingLeft()
}

func lockAnyTakesTheFirstFree(s *suite) {
	a, b := s.process(), s.process()
	names, _ := s.rooms()
	held := map[string]*holdfast.Lease{}
	for range names {
		lease, err := a.LockAny(s.ctx, names, holdfast.Wait(0))
		require.NoError(s, err)
		held[lease.Name()] = lease
	}
	require.Len(s, held, len(names))
	_, err := b.LockAny(s.ctx, names, holdfast.Wait(0))
	require.ErrorIs(s, err, holdfast.ErrBusy)

	waiting := s.start(func(ctx context.Context) (*holdfast.Lease, error) { return b.LockAny(ctx, names) })
	s.unlock(held[names[1]])
	held[names[1]] = s.granted(waiting)
	require.Equal(s, names[1], held[names[1]].Name())
	for _, lease := range held {
		s.unlock(lease)
	}
	s.requireNothingLeft()
}
