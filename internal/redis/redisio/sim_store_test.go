package redisio

import (
	"cmp"
	"context"
	"errors"
	"strconv"
	"time"

	"github.com/holdfast-lock/holdfast/store"
)

var simScript = NewScript("-- runLockScript stands in for this")

// simStore uses a Deployment as package redislocks does, for tries of exclusive
// locks. Its names are numbers.
type simStore struct {
	store.Store // nil: nothing calls the other methods
	deployment  *Deployment
	hooks       store.Hooks
}

func (w *world) newStore(on *host) *simStore {
	s := &simStore{}
	s.deployment = newDeployment(Policy{Leases: &Leases{
		FirstKey: simRoute,
		Active:   func() bool { return s.hooks.Active() },
		Holding:  func() bool { return s.hooks.Holding() },
		Distrust: func(_ map[string]bool, until time.Time) {
			s.hooks.Distrust(func(*store.Claim) bool { return true }, until)
		},
	}})
	w.mu.Lock()
	defer w.mu.Unlock()
	s.deployment.connect, s.deployment.topology = w.dialer(on), w.setup.topology(w, s.deployment)
	return s
}

func (s *simStore) Attach(hooks store.Hooks) { s.hooks = hooks }
func (s *simStore) Close() error             { return s.deployment.Close() }

// send with a ttl of zero releases.
func (s *simStore) send(ctx context.Context, verb string, c *store.Claim, ttl time.Duration) Result {
	name, _ := strconv.Atoi(c.Name)
	call := CallInEpoch(simRoute, func(epoch *Epoch) Call {
		op, route := lockOp{verb, name, c.ID, ttl, epoch.Token}, simRoute
		if pause, unknown := epoch.Pause(); pause > 0 || unknown != nil {
			op.token = "-"
		}
		call := simScript.Call(2)
		call.Key(&route)
		call.Args(op)
		return call
	})
	if ttl > 0 {
		call.Lease(ttl)
	}
	return s.deployment.Run(ctx, call, ttl > 0)
}

func (s *simStore) Acquire(ctx context.Context, c *store.Claim) (store.State, error) {
	for range 3 {
		switch r := s.send(ctx, "acquire", c, c.TTL); {
		case r.Err != nil || r.Reply == simRefused:
			return store.State{}, r.Err
		case r.Reply != simPaused:
			return store.State{Fence: integer(r.Reply), Since: r.Sent, TTL: c.TTL, Horizon: r.Horizon}, r.Unacknowledged
		default:
			if pause, err := r.In.Pause(); pause > 0 || err != nil {
				return store.State{Paused: err == nil, Retry: pause + time.Millisecond}, err
			}
			r.In.Recheck()
		}
	}
	return store.State{}, store.Unavailable(errors.New("the marker keeps changing"))
}

func (s *simStore) Renew(ctx context.Context, c *store.Claim, ttl, _ time.Duration) (store.State, error) {
	r := s.send(ctx, "renew", c, ttl)
	if r.Reply == simRefused {
		return store.State{}, store.ErrLost
	}
	return store.State{Since: r.Sent, TTL: ttl, Horizon: r.Horizon}, cmp.Or(r.Err, r.Unacknowledged)
}

func (s *simStore) Release(ctx context.Context, c *store.Claim, _ time.Duration) error {
	return s.send(ctx, "release", c, 0).Err
}
