package redislocks

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/holdfast-lock/holdfast/internal/interrupt"
	"github.com/holdfast-lock/holdfast/internal/redis/redisio"
	"github.com/holdfast-lock/holdfast/store"
)

const (
	// echo is what the subscriber sends itself to learn that messages really arrive:
	// a half-open link or a refused PUBLISH looks like silence.
	echo = "echo"
	// silence is how long the subscriber waits before an echo, and then for it.
	silence = 5 * time.Second
	// unwantedAfter is how long nobody must have listened before the subscriber closes.
	// Waiters listen at each recheck.
	unwantedAfter = 2 * recheck

	pauseAfterFailure = 200 * time.Millisecond
	pauseAfterRefusal = time.Minute
)

// subscriber is a node's one subscription, on which it hears of hand-overs. It is open
// only while claims wait, so that an idle client sends nothing.
type subscriber struct {
	deployment *redisio.Deployment
	channel    string
	claims     listener
	logger     *slog.Logger
	live       atomic.Bool
	warn       sync.Once

	ctx     context.Context
	cancel  context.CancelFunc
	stopped sync.WaitGroup

	mu       sync.Mutex
	running  bool
	listened time.Time
}

// listener is who waits for a subscriber's messages.
type listener interface {
	heard(message string)
	wakeAll()
}

func newSubscriber(d *redisio.Deployment, channel string, claims listener) *subscriber {
	s := &subscriber{deployment: d, channel: channel, claims: claims}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	return s
}

// listen reports whether messages are arriving. Whenever that changes, the waiters are woken.
func (s *subscriber) listen() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.listened = time.Now(); !s.running && s.ctx.Err() == nil {
		s.running = true
		s.stopped.Go(s.run)
	}
	return s.live.Load()
}

func (s *subscriber) close() {
	s.mu.Lock()
	s.cancel()
	s.mu.Unlock()
	interrupt.WaitBriefly(s.stopped.Wait)
}

// wanted reports whether anyone has listened lately. With stop set, the subscriber
// otherwise counts as stopped.
func (s *subscriber) wanted(stop bool) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	wanted := time.Since(s.listened) < unwantedAfter && s.ctx.Err() == nil
	if stop && !wanted {
		s.running = false
	}
	return wanted
}

func (s *subscriber) run() {
	for s.wanted(true) {
		err := redisio.Classify(s.receive())
		s.setLive(false)
		pause := pauseAfterFailure
		switch {
		case err == nil:
			continue
		case !errors.Is(err, store.ErrUnavailable) && s.ctx.Err() == nil:
			pause = pauseAfterRefusal
			s.warn.Do(func() {
				s.logger.Warn("holdfast: Redis pub/sub cannot be used, so waiters poll", "every", poll, "error", err)
			})
		}
		select {
		case <-time.After(pause):
		case <-s.ctx.Done():
		}
	}
}

func (s *subscriber) setLive(live bool) {
	if s.live.Swap(live) != live {
		s.claims.wakeAll()
	}
}

// receive subscribes and delivers messages until that fails, or nobody listens.
func (s *subscriber) receive() error {
	subscription, end, err := s.deployment.Subscribe(s.ctx, s.channel)
	if err != nil {
		return err
	}
	defer end()
	defer context.AfterFunc(s.ctx, end)()
	for expecting := true; ; {
		received, err := subscription.ReceiveTimeout(s.ctx, silence)
		if message, ok := received.(*redis.Message); ok {
			expecting = false
			s.deliver(message.Payload)
			continue
		}
		if err != nil && (expecting || !errors.Is(err, os.ErrDeadlineExceeded)) {
			return err
		}
		if !s.wanted(false) {
			return nil
		}
		// The subscription was confirmed, or has been silent.
		expecting = true
		if _, err := s.deployment.Do(s.ctx, s.channel, "publish", s.channel, echo); err != nil {
			return err
		}
	}
}

func (s *subscriber) deliver(message string) {
	if message == echo {
		s.setLive(true)
		return
	}
	s.claims.heard(message)
}
