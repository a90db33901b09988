package holdfast

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/holdfast-lock/holdfast/internal/piggyback"
	"github.com/holdfast-lock/holdfast/store"
)

type callKind int

const (
	oneName callKind = iota
	allNames
	anyName
)

// call is what a method of Client asks for.
type call struct {
	kind          callKind
	name          string   // for oneName
	names         []string // otherwise
	try           bool
	working       bool               // for Do: Close must not release it
	caller        [1]uintptr         // for the others: where it was made
	from          *handedOff         // for TakeOver
	accessFactory *piggyback.Factory // for a guard's Update
}

func (c call) firstName() string {
	if len(c.names) > 0 {
		return c.names[0]
	}
	return c.name
}

// request is a call in progress.
type request struct {
	client   *Client
	ctx      context.Context
	terms    *terms
	try      bool
	deadline instant    // zero: until ctx ends
	race     *race      // set while LockAny waits for several names
	from     *handedOff // set for TakeOver
	reenter  bool

	warnAfter    time.Duration
	waitingSince instant // zero until the call has to wait
}

func (c *Client) lease(ctx context.Context, call call, options []Option) (*Lease, error) {
	var started instant
	if c.observer != nil {
		started = c.now()
	}
	r, err := c.newRequest(ctx, call, options)
	var lease *Lease
	if err == nil {
		lease, err = r.run(call)
	}
	if r.waitingSince != 0 {
		c.waiting.Add(-1)
	}
	if err != nil {
		var failure *AcquireError
		if !errors.As(err, &failure) {
			failure = &AcquireError{Name: call.firstName(), Err: err}
		}
		if c.observer != nil && ctx != nil {
			c.observer(ctx, Event{Kind: EventRefused, Name: failure.Name, Label: r.terms.label, Duration: c.now().sub(started), Err: failure})
		}
		return nil, failure
	}
	if c.observer != nil {
		c.observer(ctx, lease.state.event(EventAcquired, lease.state.started.sub(started), nil))
	}
	return lease, nil
}

func (c *Client) newRequest(ctx context.Context, call call, options []Option) (request, error) {
	if err := c.check(ctx); err != nil {
		return request{terms: new(terms)}, err
	}
	settings, err := c.defaults.with(options)
	if call.from != nil {
		// The lock may be handed off again, which needs StrictOrder.
		settings.limit, settings.strict = 1, true
	}
	if call.accessFactory != nil {
		// Two holders that each read and then write would lose an update.
		settings.limit, settings.accessFactory = 1, call.accessFactory
	}
	r := request{
		client: c, ctx: ctx, terms: c.share(settings.terms), try: call.try || settings.wait == 0,
		from: call.from, reenter: settings.reenter, warnAfter: settings.warnAfter,
	}
	if !r.try && settings.wait > 0 {
		r.deadline = c.now().add(min(settings.wait, maxLease))
	}
	return r, err
}

func (r *request) run(call call) (*Lease, error) {
	names, err := call.checkedNames()
	if err != nil {
		return nil, err
	}
	for {
		holds := []*hold{nil}
		switch call.kind {
		case oneName:
			holds[0], err = r.acquire(call.name)
		case anyName:
			holds[0], err = r.acquireAny(names)
		case allNames:
			holds, err = r.acquireAll(names)
		}
		if err != nil {
			return nil, err
		}
		lease, err := r.begin(holds, call)
		if err == nil {
			return lease, nil
		}
		r.client.rollBack(holds)
		// A name was lost while the call waited for another.
		if !errors.Is(err, ErrLost) {
			return nil, err
		}
		if r.try || r.overdue() {
			return nil, errStaleGrant
		}
	}
}

// checkedNames returns the names of a call for several, sorted and each once.
func (c call) checkedNames() ([]string, error) {
	if c.kind == oneName {
		return nil, checkName(c.name)
	}
	if len(c.names) == 0 || len(c.names) > maxNames {
		return nil, store.Invalid("there are %d names; there must be from 1 to %d", len(c.names), maxNames)
	}
	for _, name := range c.names {
		if err := checkName(name); err != nil {
			return nil, &AcquireError{Name: name, Err: err}
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(c.names))), nil
}

// acquire gets one name, by the cheapest way that the terms allow.
func (r *request) acquire(name string) (*hold, error) {
	if outer := r.carried(name); outer != nil && r.from == nil {
		return r.join(outer)
	}
	if !r.try && r.terms.passable() {
		return r.acquireInTurn(name)
	}
	c := r.client
	c.mu.Lock()
	claim := c.newClaim(name, r.terms, !r.try && r.from == nil)
	c.mu.Unlock()
	state, err := r.awaitGrant(claim)
	if err != nil {
		claim.abandon()
		return nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return claim.start(state).newHold(state.Fence, r.terms.limit), nil
}

func (r *request) asTry() *request {
	try := *r
	try.try = true
	return &try
}

func (r *request) overdue() bool { return r.deadline != 0 && r.client.now() >= r.deadline }

// await waits for event until the given time, if any, or the request's end.
// It reports whether the event came.
func (r *request) await(event <-chan struct{}, until instant) bool {
	if until == 0 || r.deadline != 0 && r.deadline < until {
		until = r.deadline
	}
	var timeout <-chan time.Time
	if until != 0 {
		timer := time.NewTimer(until.sub(r.client.now()))
		defer timer.Stop()
		timeout = timer.C
	}
	r.startWaiting()
	closing := r.client.accepting
	if r.client.isHolder(r.ctx) {
		closing = r.client.open
	}
	select {
	case <-event:
		return true
	case <-timeout:
	case <-r.ctx.Done():
	case <-closing.Done():
	}
	return false
}

// interrupted returns the error of a request whose context or client has ended.
// It also matches last, which is what was known about the name until then.
func (r *request) interrupted(name string, last refusal) error {
	err := r.client.check(r.ctx)
	if err == nil {
		return nil
	}
	if last.err != nil && r.ctx.Err() != nil {
		err = fmt.Errorf("%w (%w)", err, last.err)
	}
	return refusal{err, last.retryAfter}.about(name)
}

// refusal is why a name was not granted.
type refusal struct {
	err        error
	retryAfter time.Duration
}

func (v refusal) about(name string) error {
	return &AcquireError{Name: name, RetryAfter: v.retryAfter, Err: v.err}
}
