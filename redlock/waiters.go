package redlock

import (
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/holdfast-lock/holdfast/store"
)

const (
	// recheck makes up for a lost announcement, and refreshes a waiter's marks.
	recheck = time.Second
	// poll replaces recheck when no announcement will come.
	poll = 100 * time.Millisecond
	// interopPoll is short enough to win a share from clients that retake a name at once.
	interopPoll = 10 * time.Millisecond
	// maxSplits bounds the doubling of the pause after split votes.
	maxSplits = 6
)

// waiters are the claims that wait for a release. Each node wakes one client; when
// several ask at once and split the vote, each pauses at random.
type waiters struct {
	announcements atomic.Uint64 // how many have been heard

	mu     sync.Mutex
	byName map[string]map[string]*waiter // and then by ID
	// yielded is until when this store leaves a name that it has released to
	// others who wait. It would otherwise always be the first to ask.
	yielded map[string]time.Time
}

type waiter struct {
	claim     *store.Claim
	splits    int           // recent split votes
	window    time.Duration // what the pause is drawn from
	notBefore time.Time
	waking    bool
}

// waitState is what is known about a claim before it asks.
type waitState struct {
	known         bool          // it has been refused before
	pause         time.Duration // if positive, it must not ask yet
	announcements uint64
}

// lostVote is how a vote was lost.
type lostVote struct {
	held, foreign bool
	left, took    time.Duration
}

// window is time for a few rivals to vote one after the other.
func window(vote time.Duration) time.Duration { return time.Millisecond + 2*min(vote, poll) }

func (ws *waiters) stateOf(c *store.Claim) waitState {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	wait, notBefore := waitState{announcements: ws.announcements.Load()}, ws.yielded[c.Name]
	if w := ws.byName[c.Name][c.ID]; w != nil {
		wait.known = true
		if w.notBefore.After(notBefore) {
			notBefore = w.notBefore
		}
	}
	if !notBefore.IsZero() {
		wait.pause = time.Until(notBefore)
	}
	return wait
}

// retryAfter makes a waiter of a claim that was refused, and returns when it should ask again.
func (q *quorum) retryAfter(c *store.Claim, wait waitState, r lostVote) time.Duration {
	pause := q.waiters.add(c, wait, r)
	switch {
	case q.Interop:
		return max(pause, interopPoll/2+rand.N(interopPoll))
	case pause > 0:
		q.listen()
		return pause
	case q.listen() && !r.foreign:
		pause = recheck/2 + rand.N(recheck/2)
	default:
		pause = poll/2 + rand.N(poll/2)
	}
	if r.left > 0 {
		// Nothing announces an expiry.
		pause = min(pause, r.left+time.Millisecond+rand.N(window(r.took)))
	}
	return pause
}

// listen keeps the subscriptions open, and reports whether a majority of them works.
// Every holder then has a node whose announcement of its release will arrive.
func (q *quorum) listen() bool {
	live := 0
	for _, n := range q.nodes {
		if n.server.Listen() {
			live++
		}
	}
	return live >= q.majority
}

// add takes a claim that has lost a vote. It returns the pause after a split vote, or
// zero if the claim is to be woken.
func (ws *waiters) add(c *store.Claim, wait waitState, r lostVote) time.Duration {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	w := ws.byName[c.Name][c.ID]
	if w == nil {
		if ws.byName[c.Name] == nil {
			ws.byName[c.Name] = map[string]*waiter{}
		}
		w = &waiter{claim: c}
		ws.byName[c.Name][c.ID] = w
	}
	if r.held {
		w.splits = max(w.splits-1, 0)
	} else {
		w.splits = min(w.splits+1, maxSplits)
	}
	w.window = min(window(r.took)<<w.splits, recheck)
	if !r.held {
		pause := 1 + rand.N(w.window)
		w.notBefore = time.Now().Add(pause)
		return pause
	}
	if !wait.known && ws.announcements.Load() != wait.announcements {
		ws.wake(w) // its announcement may have overtaken the votes
	}
	return 0
}

// wake wakes w after a random pause, since claims that all asked at once would split
// the vote. It needs ws.mu.
func (ws *waiters) wake(w *waiter) {
	if w.waking {
		return
	}
	w.waking = true
	time.AfterFunc(rand.N(w.window), func() {
		ws.mu.Lock()
		defer ws.mu.Unlock()
		w.waking = false
		w.claim.Wake()
	})
}

func (ws *waiters) freed(name string) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	ws.announcements.Add(1)
	for _, w := range ws.byName[name] {
		if len(ws.byName[name]) == 1 || w.claim.Limit > 1 {
			w.claim.Wake()
		} else {
			ws.wake(w)
		}
	}
}

func (ws *waiters) missed() {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	ws.announcements.Add(1)
	for _, byID := range ws.byName {
		for _, w := range byID {
			ws.wake(w)
		}
	}
}

// yield holds back this store's claims on name, for about as long as a rival needs to vote.
func (ws *waiters) yield(name string, vote time.Duration) {
	pause := window(vote)/2 + rand.N(window(vote))
	ws.mu.Lock()
	defer ws.mu.Unlock()
	until := time.Now().Add(pause)
	ws.yielded[name] = until
	time.AfterFunc(pause, func() {
		ws.mu.Lock()
		defer ws.mu.Unlock()
		if ws.yielded[name].Equal(until) {
			delete(ws.yielded, name)
		}
	})
}

// remove reports whether the claim was waiting.
func (ws *waiters) remove(c *store.Claim) bool {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	byID := ws.byName[c.Name]
	_, waiting := byID[c.ID]
	if delete(byID, c.ID); len(byID) == 0 {
		delete(ws.byName, c.Name)
	}
	return waiting
}
