package sqlstore

import (
	"cmp"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/holdfast-lock/holdfast/store"
)

// claims is what a store remembers of its own claims.
//
// Of its waiters for one name, only the first polls. The others just keep their
// places until they are woken, so a long line costs few reads.
type claims struct {
	mu      sync.Mutex
	byID    map[string]*record
	waiters map[string][]*record // by name, in the order of their sequence numbers
}

// record follows a claim from its first Acquire to its release. claims.mu guards it.
type record struct {
	*store.Claim
	seq     int64 // of its row, once that has been seen
	waiting bool  // it is in claims.waiters
	woken   bool
	// wrote is set once any statement that writes may have been sent.
	wrote bool
	// floor is what MySQL's counter had passed before the claim's first INSERT. It is set
	// once, so that all attempts agree on whether a row's sequence number is too low.
	floor atomic.Int64
}

// begin returns the next attempt for c.
func (l *claims) begin(c *store.Claim) *acquisition {
	l.mu.Lock()
	defer l.mu.Unlock()
	r := l.track(c)
	a := &acquisition{Claim: c, record: r, seq: r.seq, first: !r.wrote}
	a.join = r.seq == 0 && c.Queue
	a.refreshOnly = r.waiting && !r.woken && l.waiters[c.Name][0] != r
	r.woken = false
	return a
}

// adopt records that c was given a row by a transfer.
func (l *claims) adopt(c *store.Claim, seq int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	r := l.track(c)
	r.seq, r.wrote = seq, true
}

func (l *claims) track(c *store.Claim) *record {
	if l.byID == nil {
		l.byID, l.waiters = map[string]*record{}, map[string][]*record{}
	}
	if l.byID[c.ID] == nil {
		l.byID[c.ID] = &record{Claim: c}
	}
	return l.byID[c.ID]
}

// answered takes in an attempt that was flushed without error.
func (l *claims) answered(a *acquisition) (polls bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	r := a.record
	r.wrote = r.wrote || a.wrote
	if a.state.Granted() && r.waiting && r.Limit > 1 {
		defer l.wakeMore(r.Name, 2) // a run of readers wakes in a few steps
	}
	if a.state.Granted() || r.seq != a.seq {
		l.stopWaiting(r)
	}
	r.seq = a.seq
	if a.state.Granted() || !r.Queue || l.byID[r.ID] != r {
		return false
	}
	if !r.waiting {
		r.waiting, l.waiters[r.Name] = true, slices.Insert(l.waiters[r.Name], l.position(r), r)
	}
	return l.waiters[r.Name][0] == r
}

// failed takes in an attempt that was not answered. It reports whether the
// claim has certainly left nothing in the table, and then forgets it.
func (l *claims) failed(r *record, wrote bool) (noEffect bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if r.wrote = r.wrote || wrote; !r.wrote {
		delete(l.byID, r.ID)
	} else if r.waiting {
		r.woken = true // the wake that this attempt took is still owed
	}
	return !r.wrote
}

// anyWaiting reports whether a waiter is polling.
func (l *claims) anyWaiting() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.waiters) > 0
}

// seq returns the sequence number of c's row, or zero.
func (l *claims) seq(c *store.Claim) int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	if r := l.byID[c.ID]; r != nil {
		return r.seq
	}
	return 0
}

// withdraw takes c out of the waiters.
func (l *claims) withdraw(c *store.Claim) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if r := l.byID[c.ID]; r != nil {
		l.stopWaiting(r)
	}
}

// forget drops c's record. If c had a row, it wakes a waiter for the name.
func (l *claims) forget(c *store.Claim, hadRow bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.byID, c.ID)
	if hadRow {
		l.wakeMore(c.Name, 1)
	}
}

func (l *claims) position(r *record) int {
	i, _ := slices.BinarySearchFunc(l.waiters[r.Name], r.seq, func(w *record, seq int64) int { return cmp.Compare(w.seq, seq) })
	return i
}

func (l *claims) stopWaiting(r *record) {
	if !r.waiting {
		return
	}
	i, rest := l.position(r), l.waiters[r.Name]
	if i == 0 {
		rest[0], rest = nil, rest[1:] // a hand-over moves no other waiter
	} else {
		rest = slices.Delete(rest, i, i+1)
	}
	r.waiting, l.waiters[r.Name] = false, rest
	if len(rest) == 0 {
		delete(l.waiters, r.Name)
	} else if i == 0 {
		rest[0].wake() // to take over the polling
	}
}

// wakeMore wakes the first n waiters that have no wake pending.
func (l *claims) wakeMore(name string, n int) {
	for _, r := range l.waiters[name] {
		if !r.woken {
			r.wake()
			if n--; n == 0 {
				return
			}
		}
	}
}

func (r *record) wake() {
	r.woken = true
	r.Wake()
}
