package holdfast

import (
	"cmp"
	"context"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"sync"
	"time"

	"github.com/holdfast-lock/holdfast/internal/interrupt"
	"github.com/holdfast-lock/holdfast/internal/piggyback"
	"github.com/holdfast-lock/holdfast/store"
)

const (
	// An ID is the client's random bytes and a 48-bit counter.
	idPrefixBytes = 10
	// tryAttempts lets a try get past a connection that went bad while idle.
	tryAttempts = 3
	// staleAttempts is how many grants may arrive too late before the TTL gets the blame.
	staleAttempts = 10
	// leastAttempt is the time that the store gets to answer however short Wait
	// is, so that a healthy one is not reported as unavailable.
	leastAttempt = 250 * time.Millisecond
	// maxPauses is how often a call waits out a paused store before that counts as an outage.
	maxPauses = 3
	// retryHint stands in where the store does not know how long to wait.
	retryHint = time.Second
)

// claim is one request to the store, from its first Acquire to its release.
// One goroutine at a time asks the store about it.
type claim struct {
	store.Claim
	client *Client
	terms  *terms
	access piggyback.Access // or nil
	// wakeup is made when it is first needed, which for a free name is never.
	wakeup     chan struct{}
	makeWakeup sync.Once

	answered instant // when the last Acquire returned
	due      instant // when to ask again; zero means now
	failures int32   // in a row
	inStore  bool    // it may have a place or a grant
	longWait bool    // it is counted in client.longWaits
	hanging  bool    // the last Acquire was not answered
	last     refusal // written under client.mu, for the rest of a queue to read

	grant grant // kept here to save an allocation
}

// newClaim needs c.mu.
func (c *Client) newClaim(name string, terms *terms, queue bool) *claim {
	c.claims++
	cl := &claim{client: c, terms: terms, access: c.newAccess(name, terms), Claim: store.Claim{
		Name: name, ID: c.newID(), Queue: queue,
		Terms: store.Terms{
			Limit: terms.limit, TTL: min(terms.ttl, cmp.Or(terms.atMost, terms.ttl)), Keep: terms.atLeast,
			Owner: store.Owner{Host: c.host, PID: c.pid, Label: terms.label},
		},
	}}
	if queue {
		cl.Wake = func() { signal(cl.woken()) }
	}
	return cl
}

// woken returns the channel that Wake fills.
func (cl *claim) woken() chan struct{} {
	cl.makeWakeup.Do(func() { cl.wakeup = make(chan struct{}, 1) })
	return cl.wakeup
}

func (c *Client) newID() string {
	c.lastID++
	var raw [store.IDLength / 2]byte
	binary.BigEndian.PutUint64(raw[len(raw)-8:], c.lastID)
	copy(raw[:], c.idPrefix[:])
	var text [store.IDLength]byte
	hex.Encode(text[:], raw[:])
	return string(text[:])
}

// awaitGrant asks the store until cl is granted or the request ends. After an error
// the claim is as it was, for another request to go on with or to abandon.
func (r *request) awaitGrant(cl *claim) (store.State, error) {
	for stale, pauses := 0, 0; ; {
		if cl.due == 0 || r.awaitWake(cl) {
			cl.due = 0 // if this request ends now, the next inherits the wake
		} else if r.overdue() {
			return store.State{}, cmp.Or(r.interrupted(cl.Name, cl.last), cl.last.about(cl.Name))
		}
		if err := r.interrupted(cl.Name, cl.last); err != nil {
			return store.State{}, err
		}
		cl.due = 0
		state, err := r.ask(cl)
		if err == nil && state.Granted() {
			return state, nil
		}
		if err == nil && state.Paused {
			if pauses++; pauses <= maxPauses {
				r = r.waitOutPause(cl, state)
				continue
			}
			err = errPaused
		}
		if stop := r.interrupted(cl.Name, cl.last); stop != nil {
			return store.State{}, stop
		}
		if err != nil && !errors.Is(err, ErrUnavailable) {
			return store.State{}, refusal{err: err}.about(cl.Name)
		}
		cl.refused(state, err)
		if errors.Is(err, errStaleGrant) {
			stale++
		}
		if r.overdue() || stale == staleAttempts || r.try && (err == nil || cl.hanging || cl.failures == tryAttempts) {
			return store.State{}, cl.last.about(cl.Name)
		}
	}
}

// waitOutPause sleeps until a paused store may grant again. It returns the
// request with that time added to its deadline: a copy, since the goroutines of
// a call for several names share one.
func (r *request) waitOutPause(cl *claim, state store.State) *request {
	cl.refused(state, errPaused)
	r.startWaiting()
	later := *r
	later.deadline = 0
	later.await(nil, cl.answered.add(cmp.Or(state.Retry, retryHint)))
	if cl.due, cl.failures = 0, 0; r.deadline != 0 {
		later.deadline = r.deadline.add(r.client.now().sub(cl.answered))
	}
	return &later
}

// ask makes one Acquire. It returns a grant only if that can still be trusted.
func (r *request) ask(cl *claim) (store.State, error) {
	now := r.client.now()
	ctx := r.client.acquireTimeouts.from(now)
	if r.deadline != 0 && r.deadline.sub(now) < attemptTimeout {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, max(r.deadline.sub(now), leastAttempt))
		defer cancel()
	}
	if r.ctx.Done() != nil {
		either := interrupt.NewEither(ctx, r.ctx)
		defer either.Stop()
		ctx = either
	}

	var state store.State
	var err error
	switch {
	case r.from != nil:
		state, err = cl.transfer(ctx, r.from)
	case cl.access != nil:
		state, err = cl.access.Acquire(ctx, r.client.store, &cl.Claim)
	default:
		state, err = r.client.store.Acquire(ctx, &cl.Claim)
	}
	cl.answered = r.client.now()
	cl.hanging = err != nil && ctx.Err() != nil
	if err == nil {
		cl.inStore = cl.inStore || cl.Queue && !state.Paused || state.Granted()
	} else {
		cl.inStore = cl.inStore || !store.HadNoEffect(err)
	}
	if cl.hanging {
		return store.State{}, noAnswer(cl.last.err)
	}
	if err == nil && state.Granted() {
		err = cl.untrusted(state)
	}
	return state, err
}

// noAnswer prefers an earlier failure, which may name the cause.
func noAnswer(earlier error) error {
	if errors.Is(earlier, ErrUnavailable) {
		return earlier
	}
	return errNoAnswer
}

// refused records an answer that is no grant, and when to ask again.
func (cl *claim) refused(state store.State, err error) {
	last, pause := refusal{ErrBusy, cmp.Or(state.Left, retryHint)}, cmp.Or(state.Retry, retryHint)
	if err == nil {
		cl.failures = 0
	} else {
		cl.failures++
		last, pause = refusal{err, retryHint}, backoff(int(cl.failures))
	}
	cl.due = cl.answered.add(pause)
	cl.client.mu.Lock()
	defer cl.client.mu.Unlock()
	cl.last = last
}
