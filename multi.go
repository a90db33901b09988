package holdfast

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"time"
)

// acquireAll takes sorted names. It never waits for one while it holds a later
// one, so callers cannot deadlock; but it first tries them all side by side,
// which takes one round trip if they are free.
func (r *request) acquireAll(names []string) ([]*hold, error) {
	holds := make([]*hold, len(names))
	fail := func(err error) ([]*hold, error) {
		r.client.rollBack(holds)
		return nil, err
	}
	next := 0
	if r.try || len(names) == 1 {
		// Two tries for the same names could each take some, and both fail.
		var err error
		if holds[0], err = r.acquire(names[0]); err != nil {
			return nil, err
		}
		next = 1
	}
	for next < len(names) {
		errs := make([]error, len(names))
		try := r.asTry()
		sideBySide(len(names)-next, func(i int) { holds[next+i], errs[next+i] = try.acquire(names[next+i]) })
		missing := slices.Index(holds, nil)
		if missing < 0 {
			break
		}
		if final := slices.IndexFunc(errs, isFinal); final >= 0 {
			return fail(errs[final])
		}
		if r.try {
			return fail(errs[missing])
		}
		r.client.rollBack(holds[missing:])
		clear(holds[missing:])
		// Wait for the names that were taken and those before them, then try the rest.
		lastMissing := missing
		for i, err := range errs {
			if err != nil {
				lastMissing = i
			}
		}
		for next = missing; next <= lastMissing; next++ {
			var err error
			if holds[next], err = r.acquire(names[next]); err != nil {
				return fail(err)
			}
			if r.overdue() {
				r, lastMissing = r.asTry(), next
			}
		}
	}
	return holds, nil
}

// isFinal reports whether err is a failure that waiting cannot cure.
func isFinal(err error) bool {
	return err != nil && !errors.Is(err, ErrBusy) && !errors.Is(err, ErrUnavailable)
}

// acquireAny takes one of names.
func (r *request) acquireAny(names []string) (*hold, error) {
	var others []string
	for _, name := range names {
		if outer := r.carried(name); outer == nil {
			others = append(others, name)
		} else if r.mayJoin(outer) {
			return r.join(outer)
		}
	}
	if len(others) == 0 {
		return nil, refusal{err: errHeld}.about(names[0])
	}
	names = others
	start := rand.N(len(names))
	names = append(names[start:], names[:start]...)
	giveUp := time.Now().Add(attemptTimeout)
	var failure error
	for _, name := range names {
		if !r.try && r.overdue() {
			break
		}
		if !r.try && r.client.contended(name, r.terms) {
			continue
		}
		h, err := r.asTry().acquire(name)
		if err == nil || isFinal(err) || r.client.check(r.ctx) != nil {
			return h, err
		}
		failure = moreTelling(failure, err)
		if errors.Is(err, ErrUnavailable) && (!r.try || time.Now().After(giveUp)) {
			break
		}
	}
	if r.try {
		return nil, failure
	}
	r.startWaiting()
	return r.raceFor(names)
}

// contended reports whether goroutines of this client already queue for the name.
func (c *Client) contended(name string, terms *terms) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.queues.find(name, terms) != nil
}

// moreTelling picks between two refusals: "busy" is true of a set of names only
// if it is true of each.
func moreTelling(a, b error) error {
	if a == nil || errors.Is(a, ErrBusy) && !errors.Is(b, ErrBusy) {
		return b
	}
	return a
}

// raceFor waits for all names and keeps the first that is granted.
func (r request) raceFor(names []string) (*hold, error) {
	c := r.client
	var stop context.CancelFunc
	r.ctx, stop = context.WithCancel(r.ctx)
	defer stop()
	r.race = new(race)

	type outcome struct {
		winner *hold
		err    error
	}
	// The losers give up their places after the call has returned. Close waits
	// for their claims.
	outcomes := make(chan outcome, len(names))
	for _, name := range names {
		go func() {
			h, err := r.acquire(name)
			c.mu.Lock()
			won := err == nil && r.race.enter(h)
			c.mu.Unlock()
			if !won {
				c.rollBack([]*hold{h})
				h, err = nil, cmp.Or(err, errRaceLost)
			}
			outcomes <- outcome{h, err}
		}()
	}
	var failure error
	stopped := false
	for range names {
		switch o := <-outcomes; {
		case o.winner != nil:
			return o.winner, nil
		case stopped || errors.Is(o.err, errRaceLost):
		case isFinal(o.err) || r.ctx.Err() != nil:
			failure, stopped = o.err, true
			stop()
		default:
			failure = moreTelling(failure, o.err)
		}
	}
	return nil, failure
}

// errRaceLost ends the wait for one name of a race that another name has won.
var errRaceLost = errors.New("holdfast: another name was granted first")

// race is the waits of one LockAny. A nil race is a lone wait. client.mu guards it.
type race struct {
	winner *hold
	warned bool
}

// firstWarning reports true once, so that a long wait is not logged for each name.
func (r *race) firstWarning() bool {
	if r == nil {
		return true
	}
	first := !r.warned
	r.warned = true
	return first
}

func (r *race) decided() bool { return r != nil && r.winner != nil }

// enter reports whether h is the first to finish.
func (r *race) enter(h *hold) bool {
	if r == nil {
		return true
	}
	r.winner = cmp.Or(r.winner, h)
	return r.winner == h
}
