package holdfast

import (
	"cmp"
	"context"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"time"
)

// Lease is a lock that is held: on one name, or after [Client.LockAll] on
// several. It is renewed until it is unlocked. It is safe for concurrent use.
//
// A nil or zero Lease holds nothing: its context has ended, and Unlock fails
// with [ErrInvalid].
type Lease struct {
	// The client points to the state and not to the Lease. So the garbage
	// collector can tell when a program has dropped a lease without unlocking it.
	state *leaseState
	own   *leaseContext // what Context returns; client.mu guards it
}

// leaseState is the client's side of a [Lease].
type leaseState struct {
	client  *Client
	values  context.Context
	holds   []*hold // sorted by name
	only    [1]*hold
	started instant
	// unlockedAt is for readers without the mutex. The grant may live on with others.
	unlockedAt atomic.Int64

	// client.mu guards the rest.
	working   bool  // Do's function is running
	takenAway bool  // Close released it, and Unlock has yet to say so
	ended     error // the cause with which its contexts end
	// cancel ends the context of Do's function, and cancelOwn that of Context.
	cancel, cancelOwn context.CancelCauseFunc
	bound             map[*context.CancelCauseFunc]struct{}
	leak              leakCheck
}

// holds returns the lease's holds, sorted by name.
func (l *Lease) holds() []*hold {
	if l == nil || l.state == nil {
		return nil
	}
	return l.state.holds
}

func (l *Lease) isZero() bool { return len(l.holds()) == 0 }

// Name returns the lease's name, or the first of [Lease.Names].
func (l *Lease) Name() string {
	if l.isZero() {
		return ""
	}
	return l.state.name()
}

// Names returns the lease's names, sorted.
func (l *Lease) Names() []string {
	names := make([]string, len(l.holds()))
	for i, h := range l.holds() {
		names[i] = h.grant.Name
	}
	return names
}

// Fence returns a positive number above that of every earlier holder of
// [Lease.Name]. Fences compare only within one name on one store.
func (l *Lease) Fence() int64 {
	if l.isZero() {
		return 0
	}
	return l.state.holds[0].fence
}

// FenceOf returns the fence of one of the lease's names, or zero for any other.
func (l *Lease) FenceOf(name string) int64 {
	if h := l.holdOf(name); h != nil {
		return h.fence
	}
	return 0
}

// Exclusive reports whether the lease was taken without [Shared] or a [Limit] above 1.
func (l *Lease) Exclusive() bool { return !l.isZero() && l.state.holds[0].limit == 1 }

// Until returns the time up to which the store is certain to keep the lease.
// Each renewal moves it on. Once the lease is unlocked, known to be lost or
// closed, it is in the past.
func (l *Lease) Until() time.Time {
	if l.isZero() {
		return time.Time{}
	}
	c := l.state.client
	return c.origin.Add(time.Duration(min(l.state.until(), cmp.Or(instant(c.closedAt.Load()), never))))
}

// WaiveAtLeast lets Unlock free the name at once, although the lease was taken
// with [AtLeast]. Call it when the work has failed and may be tried again.
func (l *Lease) WaiveAtLeast() {
	if l.isZero() {
		return
	}
	c := l.state.client
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, h := range l.holds() {
		// A nested lease must not undo what the outer one asked for.
		if h.outer == nil && !h.dropped && !h.grant.retired {
			h.grant.keepUntil = c.now()
		}
	}
}

// Unlock ends the lease and frees its grant, and no other. It works even if ctx
// has ended, returns within about three seconds, and does nothing the second time.
//
// It fails with [ErrLost] if the lease did not last until now. After
// [ErrUnavailable] the release is retried in the background, and the lock
// expires after its TTL at the latest.
func (l *Lease) Unlock(context.Context) error {
	if l.isZero() {
		return errZeroLease
	}
	s := l.state
	c, now := s.client, s.client.now()
	var err error
	var room [1]*grant
	var freed []*grant
	var placeholder *hold
	c.mu.Lock()
	switch {
	case s.takenAway:
		s.takenAway, err = false, errTakenAway
	case s.unlocked():
		c.mu.Unlock()
		return nil
	default:
		err = s.check(now)
		s.end(context.Canceled)
		placeholder = s.keepForNextWrite(now)
		freed = s.detach(now, room[:0])
	}
	c.mu.Unlock()
	runtime.KeepAlive(l) // or a lease in its Unlock could be reported as dropped

	releasing := now
	if placeholder != nil {
		freed, releasing = placeholder.writeAndPass(now, freed), c.now()
	}
	if len(freed) > 0 {
		if releaseErr := releaseAll(freed, releasing); err == nil {
			err = releaseErr
		}
	}
	if err != nil {
		err = fmt.Errorf("unlock %q: %w", s.name(), err)
	}
	if c.observer != nil {
		c.observer(s.values, s.event(EventUnlocked, now.sub(s.started), err))
	}
	return err
}

func (l *Lease) holdOf(name string) *hold {
	i, found := slices.BinarySearchFunc(l.holds(), name, func(h *hold, name string) int {
		return strings.Compare(h.grant.Name, name)
	})
	if !found {
		return nil
	}
	return l.state.holds[i]
}

// begin turns the holds into a lease, unless one is lost or the client is closing.
func (r *request) begin(holds []*hold, call call) (*Lease, error) {
	c, s := r.client, &holds[0].leaseStorage
	s.client, s.values, s.working = c, r.ctx, call.working
	s.holds = append(s.only[:0], holds...)
	lease := &Lease{state: s}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed() || c.refuses(r.ctx) {
		return nil, ErrClosed
	}
	s.started = c.now()
	if err := s.check(s.started); err != nil {
		return nil, err
	}
	for _, h := range holds {
		h.lease = s
		if h.outer == nil {
			h.grant.leased(s.started)
		}
	}
	if s.working {
		c.working++
	} else if r.terms.atMost == 0 { // a fixed lease needs no Unlock
		s.leak = leakCheck{lease: lease, caller: call.caller[0]}
	}
	return lease, nil
}

func (s *leaseState) name() string { return s.holds[0].grant.Name }

func (s *leaseState) until() instant {
	until := never
	for _, h := range s.holds {
		until = min(until, h.grant.until())
	}
	return cmp.Or(instant(s.unlockedAt.Load()), until)
}

// check returns why the lease is lost, if it is. It needs client.mu.
func (s *leaseState) check(now instant) error {
	for _, h := range s.holds {
		if err := h.grant.check(now); err != nil {
			return err
		}
	}
	return nil
}

// detach drops the holds, and appends to freed the grants that the caller must
// release. It needs client.mu.
func (s *leaseState) detach(now instant, freed []*grant) []*grant {
	s.unlockedAt.Store(int64(min(now, s.until())))
	if s.working {
		s.client.working--
	}
	for _, h := range s.holds {
		if h.drop(now) {
			freed = append(freed, h.grant)
		}
	}
	return freed
}

// unlocked reports whether the holds are dropped.
func (s *leaseState) unlocked() bool { return s.unlockedAt.Load() != 0 }

func (s *leaseState) event(kind EventKind, duration time.Duration, err error) Event {
	first := s.holds[0]
	return Event{Kind: kind, Name: s.name(), Label: first.grant.terms.label, Fence: first.fence, Duration: duration, Err: err}
}
