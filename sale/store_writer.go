package sale

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/holdfast-lock/holdfast/store"
)

// How a purchase is committed:
//
//  1. buy.lua decides a batch of purchases, and appends the orders to the segment's log.
//  2. Its answer names that entry, and the winners wait for it: see [commitWait].
//  3. The segment's logWriter reads the entries that the database lacks, and offers them
//     in one [Commit]. The database takes it only if it follows the last entry that it has.
//  4. The logWriter tells Redis how far the database is, and the winners hear yes.
//
// If the database has an entry that Redis lacks, Redis has gone back in time. Nobody
// hears yes, and the sale is loaded from the database: see recover.go.

// commitSize is about how many events go into one commit.
const commitSize = 2048

// logWriter copies a segment's log to the database, for those who wait. This is group
// commit: what is logged during one commit goes into the next. Any number of processes
// may write the same log, since the database takes each entry only after the one before.
// In a shop without a database it only watches a worker do so.
type logWriter struct {
	segment *segment
	onDisk  atomic.Bool // the database is down, and Redis syncs every write to disk

	mu      sync.Mutex
	queued  []*commitWait
	running bool

	// Only the running goroutine uses these.
	waiting []*commitWait
	latest  *Position // where the database was last seen, if Redis has yet to hear of it
	asked   time.Time // just before it was seen there
	failing bool
}

// errDiverged means that the database has entries that Redis lacks, or the reverse for
// entries that were stored.
var errDiverged = errors.New("sale: Redis and the database disagree")

// enqueue starts the wait, and the writer's goroutine if that is not running.
func (w *logWriter) enqueue(c *commitWait) *commitWait {
	s := w.segment.shop
	c.done = make(chan struct{})
	c.timer = time.AfterFunc(longestWait, func() {
		w.segment.stalled.Store(true)
		if s.hasDatabase() {
			c.finish(errSlowDatabase)
		} else {
			c.finish(errNoWorker)
		}
	})
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.running {
		if w.running = s.startTask(); !w.running {
			c.end(store.Unavailable(ErrClosed))
			return c
		}
		go w.run()
	}
	w.queued = append(w.queued, c)
	return c
}

// dequeue adds the queued waits to those that are not over. If that leaves none, the goroutine must end.
func (w *logWriter) dequeue() (busy bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.waiting, w.queued = slices.DeleteFunc(append(w.waiting, w.queued...), (*commitWait).finished), nil
	w.running = len(w.waiting) > 0
	return w.running
}

func (w *logWriter) run() {
	s := w.segment.shop
	defer s.tasks.Done()
	for pause := time.Duration(0); w.dequeue(); {
		idle, err := w.step()
		switch {
		case err != nil:
			err = w.handleFailure(err)
			for _, c := range w.waiting {
				c.end(err)
			}
			w.latest = nil
		case idle:
			pause = min(pause+time.Millisecond, 10*time.Millisecond)
			_ = sleep(s.life, pause) // the next step fails if the shop is closed
		default:
			pause = 0
		}
	}
}

// step tells Redis how far the database is, ends the waits that this allows, and stores
// what the others wait for. idle says that it can only wait for a worker.
//
// A Redis that has gone back in time uses the same positions for other entries, so a
// position alone could vouch for the wrong order. A wait succeeds only if the log has
// both its entry and the database's latest, each with the right mark. That takes two
// steps: one commits, and the next reads the log again.
func (w *logWriter) step() (idle bool, err error) {
	g := w.segment
	ctx, cancel := context.WithTimeout(g.shop.life, databaseWait)
	defer cancel()
	log, err := g.readLog(ctx, w.latest, w.waiting)
	if err != nil {
		return false, err
	}
	if w.latest != nil { // the log has it
		g.readLease.Store(&readLease{log.server, w.asked})
		w.latest = nil
	}
	unfinished := 0
	for i, c := range w.waiting {
		switch {
		case !log.present[i]: // Redis has lost it, or it is too old to tell
			c.end(errAgain)
		case c.head.Index <= log.stored.Index && !c.compare:
			g.stalled.Store(false)
			c.end(nil)
		default:
			unfinished++
		}
	}
	if !g.shop.hasDatabase() {
		return unfinished == len(w.waiting), nil
	}
	if unfinished == 0 {
		return false, nil
	}
	if err := w.commit(ctx, log); err != nil {
		return false, err
	}
	// The next step checks what the database said against Redis, before it ends these waits.
	for _, c := range w.waiting {
		c.compare = false
	}
	return false, nil
}

// databaseError marks a failure of the database, as opposed to one of Redis.
type databaseError struct{ error }

func (e databaseError) Unwrap() error { return e.error }

// commit offers the database the entries, or with none only asks where it is.
func (w *logWriter) commit(ctx context.Context, log logTail) error {
	g := w.segment
	commit := &Commit{
		Sale: g.handle.info(), Epoch: g.epoch, Logs: []LogRange{{g.index, log.stored, log.end}},
		Changes: log.changes, Taken: log.taken, Total: log.total,
	}
	w.asked = time.Now()
	result, err := g.shop.database().Store(ctx, commit)
	if err != nil {
		return databaseError{err}
	}
	if w.failing {
		w.failing = false
		w.onDisk.Store(false)
		g.shop.logger.InfoContext(ctx, "sale: the database is back", "sale", g.sale)
	}
	switch {
	case result.Stored:
		w.latest = &log.end
		return g.handle.park(ctx, refusedOrders(commit, result.Refused))
	// Redis was read first, so the database cannot be behind it unless it has lost something.
	case result.Epoch != g.epoch || result.Log.Index <= log.stored.Index:
		return errDiverged
	default: // another process has stored entries, which the next step looks for in this log
		w.latest = &result.Log
		return nil
	}
}

// handleFailure deals with the failure of a step, and returns what its callers are to hear.
func (w *logWriter) handleFailure(err error) error {
	g, s := w.segment, w.segment.shop
	switch {
	case s.life.Err() != nil:
		return store.Unavailable(ErrClosed)
	case errors.Is(err, errDiverged):
		g.stalled.Store(true)
		return orAgain(s.load(s.life, g.sale, g.epoch, nil))
	case errors.As(err, new(databaseError)):
		onDisk := s.syncsEveryWrite(g)
		w.onDisk.Store(onDisk)
		g.stalled.Store(!onDisk && !s.trusting)
		if !w.failing {
			w.failing = true
			s.logger.ErrorContext(s.life, "sale: the database cannot store orders",
				"sale", g.sale, "selling_on", onDisk || s.trusting, "error", err)
		}
		_ = sleep(s.life, 20*time.Millisecond) // or a crowd's retries would flood a database that is starting
		return store.Unavailable(err)
	case isContextError(err):
		return store.Unavailable(err)
	default:
		return err
	}
}
