package redislocks

import (
	"container/list"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/holdfast-lock/holdfast/store"
)

const (
	// maxHandOverAge bounds the age of a place whose hand-over is taken on its word.
	// After a longer wait, one more round trip is cheap and gets the whole TTL.
	maxHandOverAge = 100 * time.Millisecond
	// frontSize is how many of a client's waiters for one name refresh their own
	// places. Thousands would take all of the server's time, so those behind sleep
	// until they are woken, and one operation refreshes all their places.
	frontSize = 16
)

// waiters are a client's claims that have a place in a line, and wait for a message.
type waiters struct {
	size atomic.Int64 // of byID; it spares the usual claim, which never waits, the mutex

	mu     sync.Mutex
	byID   map[string]*waiter
	byName map[string]*list.List // of *waiter, oldest first
	// withSleepers are the names whose places are refreshed together.
	withSleepers map[string]bool
	// early has the latest messages for unknown claims: one can overtake the
	// reply that makes its claim known. Each generation lasts a recheck.
	early      [2]map[string]handOver
	earlySince time.Time
}

type waiter struct {
	claim  *store.Claim
	inLine *list.Element
	asleep bool
	// sent and lapse describe the request that last refreshed the claim's place.
	// lapse is zero if a hand-over to that place must be confirmed by a write.
	sent     time.Time
	lapse    int64
	handOver handOver
}

// handOver is a hand-over message. Its lapse echoes the place that it answers.
type handOver struct{ lapse, fence, spare int64 }

func newWaiters() *waiters {
	return &waiters{byID: map[string]*waiter{}, byName: map[string]*list.List{}, withSleepers: map[string]bool{}}
}

// handedOver returns the claim's grant if a message has brought it.
//
// Messages can be late, so trust runs from when the request that the message
// echoes was sent, and one that echoes any other request is only a reason to ask.
func (ws *waiters) handedOver(c *store.Claim) (state store.State) {
	if ws.size.Load() == 0 {
		return state
	}
	ws.mu.Lock()
	defer ws.mu.Unlock()
	w := ws.byID[c.ID]
	if w == nil {
		return state
	}
	handOver := w.handOver
	w.handOver.lapse = 0
	if handOver.lapse == 0 || handOver.lapse != w.lapse || time.Since(w.sent) > min(maxHandOverAge, c.TTL/4) {
		return state
	}
	ws.drop(w)
	return store.State{Fence: handOver.fence, Spare: int(handOver.spare), Since: w.sent, TTL: min(c.TTL, placeTTL)}
}

// placed records a place that was taken or refreshed by a request sent at sent,
// and reports whether the claim is to sleep. It may only if messages arrive.
func (ws *waiters) placed(c *store.Claim, sent time.Time, lapse int64, maySleep bool) (asleep bool) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	w := ws.byID[c.ID]
	if w == nil {
		w = ws.add(c)
	}
	w.sent, w.lapse, w.asleep = sent, lapse, maySleep && ws.byName[c.Name].Len() > frontSize
	if w.asleep {
		ws.inFront(c.Name, func(other *waiter) { w.asleep = w.asleep && other != w })
	}
	if w.asleep {
		ws.withSleepers[c.Name] = true
	}
	return w.asleep
}

func (ws *waiters) add(c *store.Claim) *waiter {
	if ws.byName[c.Name] == nil {
		ws.byName[c.Name] = list.New()
	}
	w := &waiter{claim: c}
	w.inLine, ws.byID[c.ID] = ws.byName[c.Name].PushBack(w), w
	ws.size.Add(1)
	for _, early := range ws.early {
		if handOver, found := early[c.ID]; found {
			delete(early, c.ID)
			w.take(handOver)
		}
	}
	return w
}

func (ws *waiters) inFront(name string, visit func(*waiter)) {
	if line := ws.byName[name]; line != nil {
		for e, count := line.Front(), 0; e != nil && count < frontSize; e, count = e.Next(), count+1 {
			visit(e.Value.(*waiter))
		}
	}
}

// wakeFront wakes the sleepers that have come to the front.
func (ws *waiters) wakeFront(name string) {
	ws.inFront(name, func(w *waiter) {
		if w.asleep {
			w.asleep = false
			w.claim.Wake()
		}
	})
}

// remove takes out a claim that was granted or has given up.
func (ws *waiters) remove(c *store.Claim, granted bool) {
	if ws.size.Load() == 0 {
		return
	}
	ws.mu.Lock()
	defer ws.mu.Unlock()
	if w := ws.byID[c.ID]; w != nil {
		ws.drop(w)
		// A grant that no message announced suggests that the server has lost the
		// places, and then none will come for the sleepers either.
		if granted && w.handOver.fence == 0 && ws.withSleepers[c.Name] {
			ws.wakeFront(c.Name)
		}
	}
}

func (ws *waiters) drop(w *waiter) {
	line := ws.byName[w.claim.Name]
	if line.Remove(w.inLine); line.Len() == 0 {
		delete(ws.byName, w.claim.Name)
	}
	delete(ws.byID, w.claim.ID)
	ws.size.Add(-1)
}

// namesWithSleepers is called once in each recheck. It wakes the sleepers that have come to
// the front, and returns each name with sleepers and whether anyone still waits for it.
func (ws *waiters) namesWithSleepers() map[string]bool {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	waiting := make(map[string]bool, len(ws.withSleepers))
	for name := range ws.withSleepers {
		ws.wakeFront(name)
		if waiting[name] = ws.byName[name] != nil; !waiting[name] {
			delete(ws.withSleepers, name)
		}
	}
	return waiting
}

func (w *waiter) take(o handOver) {
	w.handOver = o
	w.claim.Wake()
}

func (ws *waiters) heard(message string) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	for entry := range strings.FieldsSeq(message) {
		id, o, ok := parseHandOver(entry)
		if !ok {
			continue
		}
		if w := ws.byID[id]; w != nil {
			w.take(o)
			continue
		}
		if time.Since(ws.earlySince) > recheck {
			ws.early, ws.earlySince = [2]map[string]handOver{{}, ws.early[0]}, time.Now()
		}
		ws.early[0][id] = o
	}
}

// parseHandOver reads ID|lapse|fence|spare.
func parseHandOver(entry string) (id string, o handOver, ok bool) {
	id, rest, _ := strings.Cut(entry, "|")
	ok = parseFields(rest, &o.lapse, &o.fence, &o.spare) && o.fence > 0
	return id, o, ok
}

// wakeAll makes every waiter ask again, since messages may have been missed.
func (ws *waiters) wakeAll() {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	for _, w := range ws.byID {
		w.claim.Wake()
	}
}
