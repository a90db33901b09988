package holdfast

import (
	"time"

	"github.com/holdfast-lock/holdfast/store"
)

// turnLength bounds how long a client passes one grant among its goroutines
// while other clients wait. The grant's spare fences bound how often.
const turnLength = 5 * time.Millisecond

// queues has a list of queues for each name, one for each of the terms in use. With the
// terms in the key, hashing it would be a tenth of what a lock costs the client.
type queues map[string]*queue

func (all queues) find(name string, terms *terms) *queue {
	q := all[name]
	for q != nil && *q.terms != *terms {
		q = q.sibling
	}
	return q
}

func (all queues) add(q *queue) { q.sibling, all[q.name] = all[q.name], q }

func (all queues) remove(q *queue) {
	first := all[q.name]
	for link := &first; *link != nil; link = &(*link).sibling {
		if *link == q {
			*link = q.sibling
			break
		}
	}
	if first == nil {
		delete(all, q.name)
	} else {
		all[q.name] = first
	}
}

// queue is the goroutines of one client that wait for a name with equal terms.
// client.mu guards it.
//
// During a turn the grant goes from one to the next without the store. Outside
// a turn the first of them asks the store, with the queue's claim. The claim belongs to the
// queue, so a waiter that gives up does not cost the others their place in line.
type queue struct {
	client     *Client
	name       string
	terms      *terms
	sibling    *queue // the next for this name
	head, tail *waiter
	first      waiter  // room for the usual single one
	spare      *waiter // the last to be served, kept with its channel for the next to come

	turn      *grant
	turnEnds  instant
	turnTimer *time.Timer // runs only while someone waits

	claim     *claim
	requester *waiter
}

type waiter struct {
	previous, next *waiter
	// ready signals that hold is set or that this is the requester.
	ready chan struct{}
	hold  *hold
	race  *race
}

func (r *request) acquireInTurn(name string) (*hold, error) {
	c := r.client
	c.mu.Lock()
	q, w := c.enqueue(name, r.terms)
	w.race = r.race
	q.advance()
	if q.requester != w {
		if w.ready == nil {
			w.ready = make(chan struct{}, 1)
		}
		c.mu.Unlock()
		r.await(w.ready, 0)
		c.mu.Lock()
	}
	switch {
	case w.hold != nil:
		h := w.hold
		if len(w.ready) == 0 { // a signal that is left in it would wake the next waiter too soon
			w.hold, q.spare = nil, w
		}
		c.mu.Unlock()
		return h, nil
	case q.requester == w:
		cl := q.claim
		c.mu.Unlock()
		state, err := r.awaitGrant(cl)
		if err != nil {
			q.leave(w)
			return nil, err
		}
		return q.startTurn(w, state)
	}
	c.mu.Unlock()

	last := q.leave(w)
	if w.hold != nil { // it came while the mutex was free
		return w.hold, nil
	}
	if err := r.interrupted(name, last); err != nil {
		return nil, err
	}
	// Wait is over. Only the store can tell "busy" from "unavailable".
	return r.asTry().acquire(name)
}

// enqueue adds a waiter to the queue for name, which it makes if there is none.
func (c *Client) enqueue(name string, terms *terms) (q *queue, w *waiter) {
	if q = c.queues.find(name, terms); q == nil {
		q = &queue{client: c, name: name, terms: terms}
		c.queues.add(q)
		w = &q.first
	} else if w, q.spare = q.spare, nil; w == nil {
		w = new(waiter)
	}
	q.push(w)
	return q, w
}

// advance restores the rule that a queue with waiters has a turn or a requester,
// and removes a queue that has neither.
func (q *queue) advance() {
	if q.head == nil {
		if q.turn == nil {
			q.client.queues.remove(q)
		}
		return
	}
	if q.turn != nil && q.turnTimer == nil {
		if left := q.turnEnds.sub(q.client.now()); left > 0 {
			g := q.turn
			q.turnTimer = time.AfterFunc(left, func() { q.turnOver(g) })
		} else {
			q.turn = nil
		}
	}
	if q.turn != nil || q.requester != nil {
		return
	}
	if q.claim == nil {
		q.claim = q.client.newClaim(q.name, q.terms, true)
	}
	q.requester = q.head
	signal(q.requester.ready)
}

// startTurn takes in the grant that w asked for.
func (q *queue) startTurn(w *waiter, state store.State) (*hold, error) {
	q.client.mu.Lock()
	defer q.client.mu.Unlock()
	g := q.claim.start(state)
	g.queue = q
	q.claim, q.requester = nil, nil
	q.turn, q.turnEnds = g, g.answered.add(turnLength)
	if !q.handOver(g, g.fence) {
		g.retire()
		g.releaseLater()
	}
	if w.hold == nil {
		q.remove(w)
	}
	q.advance()
	if w.hold == nil {
		return nil, errRaceLost
	}
	return w.hold, nil
}

// pass gives g, which nobody holds, to the next waiter if the turn allows.
func (q *queue) pass(g *grant, now instant) bool {
	return q.head != nil && q.mayPass(g, now) && q.handOver(g, g.fence+1)
}

// mayPass bounds the turn by the clock, because a grant can be broken without notice,
// and must not go on making leases whose fences are below the next holder's.
func (q *queue) mayPass(g *grant, now instant) bool {
	return q.turn == g && g.fence < g.lastFence && now < q.turnEnds && !q.client.closed() && !g.doubted() && g.check(now) == nil
}

// handOver gives g to the first waiter that still wants it.
func (q *queue) handOver(g *grant, fence int64) bool {
	for w := q.head; w != nil; w = w.next {
		if w.race.decided() {
			continue
		}
		q.remove(w)
		g.fence = fence
		w.hold = g.newHold(fence, 1)
		w.race.enter(w.hold)
		signal(w.ready)
		return true
	}
	return false
}

func (q *queue) turnOver(g *grant) {
	q.client.mu.Lock()
	defer q.client.mu.Unlock()
	q.endTurn(g)
}

// released follows the release of one of the queue's grants.
func (q *queue) released(g *grant) {
	if q.endTurn(g) {
		return
	}
	// A store that cannot push would leave the next local waiter asleep.
	if current := q.client.queues.find(q.name, q.terms); current != nil && current.claim != nil {
		current.claim.Wake()
	}
}

func (q *queue) endTurn(g *grant) bool {
	if q.turn != g {
		return false
	}
	if q.turnTimer != nil {
		q.turnTimer.Stop()
	}
	q.turn, q.turnTimer = nil, nil
	q.advance()
	return true
}

// leave takes out a waiter that gives up, unless it was just given a hold. It
// returns what the queue last knew about the name.
func (q *queue) leave(w *waiter) refusal {
	q.client.mu.Lock()
	last := refusal{ErrBusy, retryHint}
	if q.claim != nil {
		last = q.claim.last
	}
	var orphan *claim
	if w.hold == nil {
		q.remove(w)
		if q.requester == w {
			q.requester = nil
		}
		if q.head == nil {
			orphan, q.claim = q.claim, nil
		}
		q.advance()
	}
	q.client.mu.Unlock()
	if orphan != nil {
		orphan.abandon()
	}
	return last
}

func (q *queue) push(w *waiter) {
	if w.previous = q.tail; q.tail == nil {
		q.head = w
	} else {
		q.tail.next = w
	}
	q.tail = w
}

func (q *queue) remove(w *waiter) {
	if w.previous == nil {
		q.head = w.next
	} else {
		w.previous.next = w.next
	}
	if w.next == nil {
		q.tail = w.previous
	} else {
		w.next.previous = w.previous
	}
	w.previous, w.next = nil, nil
}

// signal fills a channel of capacity one, if it is empty.
func signal(channel chan<- struct{}) {
	select {
	case channel <- struct{}{}:
	default:
	}
}
