package zkstore

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/holdfast-lock/holdfast/internal/consensus/recipe"
	"github.com/holdfast-lock/holdfast/internal/interrupt"
	"github.com/holdfast-lock/holdfast/store"
)

const (
	// reconnectPause is the time between rounds of the servers.
	reconnectPause = 100 * time.Millisecond
	// openTimeout is how long a server may take to open a session.
	openTimeout = 10 * time.Second
	// openHeadStart is how long one server is tried before the next is tried too.
	openHeadStart = 250 * time.Millisecond
	// resumeHeadStart is longer, since a second server that answers late takes the session from the first.
	resumeHeadStart = time.Second
	// sessionCapacity is the most bytes in the paths of one session's nodes. The end of
	// a session is one transaction that lists them all. If it is far above jute.maxbuffer,
	// 1 MiB by default, no server can read it: the ensemble stops, and does not start again.
	sessionCapacity = 384 << 10
	// anyTTL is asked for where any will do. It is the client's default, so that claims can share the session.
	anyTTL = 30 * time.Second
)

var errSessionEnded = fmt.Errorf("%w: its ZooKeeper session has ended", store.ErrLost)

// silenceLimit is how long a server may say nothing before another is tried.
func silenceLimit(timeout time.Duration) time.Duration {
	return min(max(timeout/4, time.Second), 5*time.Second)
}

// session is one ZooKeeper session, over one connection after another.
type session struct {
	*backend
	sessionInfo sessionInfo
	writes      *recipe.Writer[*write]
	ctx         context.Context // ends with the session
	cancel      context.CancelFunc
	running     sync.WaitGroup
	retired     atomic.Bool

	mu         sync.Mutex
	current    *connection   // the latest, which may be dead
	outage     error         // why the last round of the servers failed
	changed    chan struct{} // closed after each round
	validUntil time.Time     // the session cannot end before this
	clock      serverClock
	zxid       int64 // of its latest transaction that returned a Stat
}

func (b *backend) openSession(ctx context.Context, ttl time.Duration) (*session, error) {
	if b.invalid != nil {
		return nil, b.invalid
	}
	timeout := timeoutFor(cmp.Or(ttl, anyTTL))
	l, server, err := b.connectAny(ctx, rand.IntN(len(b.servers)), sessionInfo{TimeoutMillis: int32(timeout.Milliseconds())})
	if err != nil {
		return nil, err
	}
	s := &session{backend: b, sessionInfo: l.socket.granted, current: l, changed: make(chan struct{})}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	s.writes = recipe.NewWriter(batchSize, s.commit)
	s.running.Go(func() { s.run(l, server) })
	return s, nil
}

// connectAny returns a connection to the server that answers first, trying them from the one at first.
func (b *backend) connectAny(ctx context.Context, first int, asked sessionInfo) (*connection, int, error) {
	dialer := recipe.Dialer[*connection]{
		Servers: len(b.servers), HeadStart: openHeadStart, Discard: (*connection).discard,
		Dial: func(ctx context.Context, i int) (*connection, error) {
			return b.connect(ctx, b.servers[(first+i)%len(b.servers)], asked)
		},
	}
	if asked.SessionID != 0 {
		dialer.HeadStart = resumeHeadStart
	}
	l, i, err := dialer.Connect(ctx)
	if err == nil {
		return l, first + i, nil
	}
	err = fmt.Errorf("zookeeper: %w", err)
	if errors.As(err, new(*tls.CertificateVerificationError)) || errors.Is(err, zk.ErrAuthFailed) {
		return nil, 0, err
	}
	return nil, 0, store.Unavailable(err)
}

// run keeps the session until it ends.
func (s *session) run(l *connection, server int) {
	defer s.cancel()
	for l != nil {
		heard := s.keepAlive(l)
		s.running.Go(l.Close)
		l.fireAll()
		recipe.RenewAll(s.ctx, s.hooks)
		l, server = s.resume(server+1, heard.Add(s.sessionInfo.timeout()))
	}
}

// keepAlive keeps the connection in use until it dies, and returns when it last answered.
func (s *session) keepAlive(l *connection) (heard time.Time) {
	defer context.AfterFunc(s.ctx, l.abort)()
	ticker := time.NewTicker(s.sessionInfo.timeout() / heartbeatsPerTimeout)
	defer ticker.Stop()
	for heard = time.Now(); ; {
		select {
		case <-l.dead:
			return heard
		case <-ticker.C:
		}
		sent, watchdog := time.Now(), time.AfterFunc(silenceLimit(s.sessionInfo.timeout()), l.abort)
		// An ACL may hide the root, but a refusal is an answer too.
		if _, _, err := l.Exists("/"); !errors.Is(l.classify(err), store.ErrUnavailable) {
			heard = time.Now()
			l.proof.answered(heartbeat{sent, heard})
		}
		watchdog.Stop()
	}
}

// resume returns nil if the session has expired, or was out of reach until giveUp.
// No grant is trusted by then, and the server ends a session that is not resumed.
func (s *session) resume(first int, giveUp time.Time) (*connection, int) {
	ctx, cancel := context.WithDeadline(s.ctx, giveUp)
	defer cancel()
	for ctx.Err() == nil {
		l, server, err := s.connectAny(ctx, first, s.sessionInfo)
		if errors.Is(err, errExpired) {
			break
		}
		s.mu.Lock()
		if s.outage = err; err == nil {
			s.current = l
		}
		close(s.changed)
		s.changed = make(chan struct{})
		s.mu.Unlock()
		if err == nil {
			if l.proof.timeout < s.sessionInfo.timeout() {
				s.cancel() // this server grants less than the session has promised
			}
			return l, server
		}
		select {
		case <-ctx.Done():
		case <-time.After(reconnectPause):
		}
	}
	return nil, 0
}

// connection returns the session's connection. If there is none, it waits for one round of the servers.
func (s *session) connection(ctx context.Context) (*connection, error) {
	for waited := false; ; waited = true {
		s.mu.Lock()
		l, outage, changed := s.current, s.outage, s.changed
		s.mu.Unlock()
		switch {
		case s.ended():
			return nil, errSessionEnded
		case l.alive():
			return l, nil
		case waited && outage != nil:
			return nil, outage
		}
		select {
		case <-changed:
		case <-s.ctx.Done():
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func (s *session) ended() bool { return s.ctx.Err() != nil }

func (s *session) TTL() time.Duration { return provable(s.sessionInfo.timeout()) }

func (s *session) Retired() bool { return s.retired.Load() || s.ended() }

func (s *session) End(unused bool) {
	s.mu.Lock()
	l := s.current
	s.mu.Unlock()
	if unused && l.alive() {
		l.Close()
	}
	s.cancel()
	l.abort()
	l.markDead() // a closed driver does not ask for another host
	s.writes.Close()
	s.running.Wait()
}

// prove makes sure that the session lasts for its TTL from since.
func (s *session) prove(ctx context.Context, since time.Time) error {
	for again := false; !s.lastsTo(since.Add(s.TTL())); again = true {
		if again { // heartbeats were missed, and the next must reach the leader first
			select {
			case <-time.After(s.sessionInfo.timeout() / heartbeatsPerTimeout):
			case <-ctx.Done():
				return ctx.Err()
			}
		}
		if err := s.writes.Submit(ctx, &write{wantsStat: true}); err != nil {
			return err
		}
	}
	return nil
}

func (s *session) lastsTo(deadline time.Time) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return !s.validUntil.Before(deadline)
}

// withSession runs f on a session that none of the caller's claims depends on.
func withSession[T any](ctx context.Context, b *backend, ttl time.Duration, f func(*session) (T, error)) (T, error) {
	return interrupt.Call(ctx, func() (result T, err error) {
		s, done, err := b.sessions.Get(ctx, ttl, 0)
		if err != nil {
			return result, err
		}
		defer done()
		if result, err = f(s); errors.Is(err, errSessionEnded) {
			err = store.Unavailable(errors.New("zookeeper: the session ended"))
		}
		return result, err
	})
}
