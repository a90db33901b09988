package recipe

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/holdfast-lock/holdfast/internal/interrupt"
	"github.com/holdfast-lock/holdfast/store"
)

const (
	// reapPause is the time between attempts to remove a lapsed claim.
	reapPause = 500 * time.Millisecond
	// reapTimeout bounds one such attempt.
	reapTimeout = 5 * time.Second
)

// Store is a [store.Store] over a [Backend].
type Store struct {
	backend Backend
	logger  *slog.Logger
	ctx     context.Context // ends at Close
	cancel  context.CancelFunc
	idle    chan func() // see runIdleWorker

	mu     sync.Mutex
	claims map[string]*claimState // by claim ID
}

// New returns a Store that owns backend.
func New(backend Backend) *Store {
	s := &Store{backend: backend, logger: slog.New(slog.DiscardHandler), idle: make(chan func()), claims: map[string]*claimState{}}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	return s
}

// Attach implements [store.Store].
func (s *Store) Attach(hooks store.Hooks) {
	s.logger = hooks.Logger
	s.backend.Attach(hooks)
	go s.runIdleWorker()
}

// runIdleWorker runs the calls that find it idle, until Close. A new goroutine would grow
// its stack at every call, and a lone caller would wait for that.
func (s *Store) runIdleWorker() {
	for {
		select {
		case call := <-s.idle:
			call()
		case <-s.ctx.Done():
			return
		}
	}
}

// Acquire implements [store.Store].
func (s *Store) Acquire(ctx context.Context, c *store.Claim) (store.State, error) {
	return s.call(ctx, c, true, func(p *claimState) (store.State, error) { return p.acquire(ctx) })
}

// Renew implements [store.Store].
func (s *Store) Renew(ctx context.Context, c *store.Claim, ttl, keep time.Duration) (store.State, error) {
	return s.call(ctx, c, false, func(p *claimState) (store.State, error) { return p.renew(ctx, ttl, keep) })
}

// Release implements [store.Store].
func (s *Store) Release(ctx context.Context, c *store.Claim, keep time.Duration) error {
	keepUntil := time.Now().Add(keep)
	_, err := s.call(ctx, c, false, func(p *claimState) (store.State, error) {
		p.granted, p.keepUntil = false, keepUntil
		p.expireAt(time.Now().Add(reapPause))
		return store.State{}, p.leave(ctx)
	})
	return err
}

// call runs f in the claim's turn. The turn lasts until f returns, even if ctx
// ends first, so a Release never overtakes the Acquire that it must undo.
func (s *Store) call(ctx context.Context, c *store.Claim, create bool, f func(*claimState) (store.State, error)) (store.State, error) {
	return interrupt.CallOn(ctx, s.idle, func() (store.State, error) {
		p, err := s.takeTurn(ctx, c, create)
		if err != nil {
			return store.State{}, err
		}
		defer s.endTurn(p)
		return f(p)
	})
}

func (s *Store) takeTurn(ctx context.Context, c *store.Claim, create bool) (*claimState, error) {
	for {
		p, err := s.find(ctx, c, create)
		if err != nil {
			return nil, err
		}
		select {
		case p.turn <- struct{}{}:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
		if !p.forgotten {
			return p, nil
		}
		<-p.turn
	}
}

func (s *Store) find(ctx context.Context, c *store.Claim, create bool) (*claimState, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	p := s.claims[c.ID]
	switch {
	case s.ctx.Err() != nil:
		return nil, store.ErrClosed
	case ctx.Err() != nil: // the caller has gone, and its Release may have been here
		return nil, ctx.Err()
	case p != nil:
		return p, nil
	case !create:
		return nil, store.ErrLost
	}
	p = &claimState{store: s, claim: c, turn: make(chan struct{}, 1)}
	// Until an answer says otherwise, the claim may leave a node for this long.
	p.expiry = time.Now().Add(max(c.TTL, leastWaiterTTL))
	p.timer = time.AfterFunc(time.Until(p.expiry), func() { s.reap(p) })
	s.claims[c.ID] = p
	return p, nil
}

func (s *Store) endTurn(p *claimState) {
	if p.own == nil && !p.forgotten {
		p.forgotten = true
		p.timer.Stop()
		s.mu.Lock()
		delete(s.claims, p.claim.ID)
		s.mu.Unlock()
	}
	<-p.turn
}

// reap removes a claim whose time is up.
func (s *Store) reap(p *claimState) {
	select {
	case p.turn <- struct{}{}:
	case <-s.ctx.Done():
		return
	}
	defer s.endTurn(p)
	if p.own == nil || s.ctx.Err() != nil {
		return
	}
	if time.Now().Before(p.expiry) {
		p.expireAt(p.expiry)
		return
	}
	ctx, cancel := context.WithTimeout(s.ctx, reapTimeout)
	defer cancel()
	p.granted = false
	switch err := p.leave(ctx); {
	case p.own == nil:
	case errors.Is(err, store.ErrUnavailable) || ctx.Err() != nil:
		p.expireAt(time.Now().Add(reapPause))
	default:
		s.logger.Warn("holdfast: a claim cannot be removed, and will end with its session", "name", p.claim.Name, "error", err)
		p.own.Done(false)
		p.own = nil
	}
}

// Close implements [store.Store]. Claims that remain end with their sessions.
func (s *Store) Close() error {
	s.cancel()
	s.mu.Lock()
	for _, p := range s.claims {
		p.timer.Stop()
	}
	s.mu.Unlock()
	s.backend.Close()
	return nil
}
