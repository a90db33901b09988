package batch

import "time"

// After loneStreak flights of one item, each within quick and with nothing
// waiting behind it, switching goroutines is much of what a flight costs.
const (
	loneStreak = 8
	quick      = 3 * time.Millisecond
)

// Flight is one flush in progress.
type Flight struct {
	number int
	start  time.Time
	// extra marks one that started because all the others had stalled.
	extra bool
}

func (b *Batcher[T]) begin(size int) Flight {
	b.started++
	b.flights++
	b.lastSize, b.lastStart = size, time.Now()
	return Flight{number: b.started, start: b.lastStart, extra: b.flights > b.config.Flights}
}

func (b *Batcher[T]) end(flight Flight) {
	took := time.Since(flight.start)
	// It rises slowly, so that it follows a server that moves but not one that is busy.
	if b.quickest = min(took, b.quickest+took/256); flight.number == 1 {
		b.quickest = took
	}
	b.queueing += (took - b.quickest - b.queueing) / 8
	switch {
	case flight.number <= b.presumedDead:
	case flight.extra && flight.number == b.started && took < stall:
		// The server answers, so the stalled flights are on dead connections.
		b.flights, b.presumedDead = 0, flight.number
	default:
		b.flights--
	}
	if b.lastSize == 1 && b.flights == 0 && len(b.groups) == 0 && took < quick {
		b.lone = min(b.lone+1, loneStreak)
	} else {
		b.lone = 0
	}
	if direct := b.lone == loneStreak; direct != b.direct.Load() {
		b.direct.Store(direct)
	}
}

// BeginDirect reports whether there is so little traffic that the caller had
// better send its item itself. If so it must call EndDirect afterwards, and what
// arrives meanwhile gathers as behind any flight.
func (b *Batcher[T]) BeginDirect() (Flight, bool) {
	if !b.direct.Load() {
		return Flight{}, false
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.flights > 0 || len(b.groups) > 0 || b.closed {
		return Flight{}, false
	}
	return b.begin(1), true
}

// EndDirect ends the flight that BeginDirect allowed.
func (b *Batcher[T]) EndDirect(flight Flight) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.end(flight)
	b.dispatch()
}
