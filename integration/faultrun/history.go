package faultrun

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
	"time"
)

// hold is one grant as its client saw it. The client reports it again whenever
// it knows more, since it may be killed at any moment. Times are the host's clock.
type hold struct {
	ID    string
	Name  string
	Fence int64
	// Asked and Granted enclose the call that took the lock.
	Asked, Granted time.Duration
	// Until is how long the client was promised the lock, or when it began to
	// unlock if that came first.
	Until time.Duration
	// Lost is set if the lease ended before its holder had finished.
	Lost bool

	// The holder read the name's counter as Read, and wrote back one more.
	Read           int64
	Began, Written time.Duration
	Outcome        outcome
}

// outcome is what became of a holder's write.
type outcome int

const (
	unknown outcome = iota
	accepted
	refused
)

// message is a line from a client: a hold, a lifelong lease, or an error that no fault excuses.
type message struct {
	Hold     *hold
	Lifelong *lifelong
	Failure  string
}

// history gathers the messages of all clients.
type history struct {
	mu       sync.Mutex
	holds    map[string]hold
	latest   map[string]time.Duration // by name: when it was last granted
	failures []error
	lifelong [clientCount]lifelong
	// lost has a violation for each lifelong lease that ended.
	lost []Violation
}

func newHistory() *history {
	return &history{holds: map[string]hold{}, latest: map[string]time.Duration{}}
}

func (h *history) read(from io.Reader) {
	for decoder := json.NewDecoder(from); ; {
		var m message
		if err := decoder.Decode(&m); errors.Is(err, io.EOF) {
			return
		} else if err != nil {
			h.add(message{Failure: "unreadable history: " + err.Error()})
			return
		}
		h.add(m)
	}
}

func (h *history) add(m message) {
	h.mu.Lock()
	defer h.mu.Unlock()
	switch {
	case m.Hold != nil:
		h.holds[m.Hold.ID] = *m.Hold
		h.latest[m.Hold.Name] = max(h.latest[m.Hold.Name], m.Hold.Granted)
	case m.Lifelong != nil:
		if h.lifelong[m.Lifelong.Client] = *m.Lifelong; m.Lifelong.Lost != "" {
			h.lost = append(h.lost, Violation{Kind: lostLease, Name: "a lifelong name (" + m.Lifelong.Lost + ")", At: m.Lifelong.Until})
		}
	default:
		h.failures = append(h.failures, errors.New(m.Failure))
	}
}

func (h *history) failure() error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if len(h.failures) > 0 {
		return h.failures[0]
	}
	return nil
}

// grantedSince fails until every busy name has been granted after t.
func (h *history) grantedSince(t time.Duration) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, name := range busyNames {
		if h.latest[name] <= t {
			return fmt.Errorf("%s is not being granted", name)
		}
	}
	return nil
}

// byName returns each name's holds in the order of their grants.
func (h *history) byName() map[string][]hold {
	h.mu.Lock()
	defer h.mu.Unlock()
	named := map[string][]hold{}
	for _, held := range h.holds {
		named[held.Name] = append(named[held.Name], held)
	}
	for _, holds := range named {
		slices.SortFunc(holds, func(a, b hold) int { return cmp.Compare(a.Granted, b.Granted) })
	}
	return named
}

// longestGap is the longest time between two grants of a busy name, among the
// gaps that end in the given span.
func longestGap(named map[string][]hold, from, to time.Duration) time.Duration {
	var longest time.Duration
	for _, name := range busyNames {
		holds := named[name]
		for i := 1; i < len(holds); i++ {
			if end := holds[i].Granted; from < end && end <= to {
				longest = max(longest, end-holds[i-1].Granted)
			}
		}
	}
	return longest
}
