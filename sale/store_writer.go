package sale

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/holdfast-lock/holdfast/store"
)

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
	queued  []*receipt
	running bool

	// Only the running goroutine uses these.
	latest  *Position // where the database was last seen, if Redis has yet to hear of it
	asked   time.Time // just before it was seen there
	failing bool
}

// errDiverged means that the database has entries that Redis lacks, or the reverse for
// entries that were stored.
var errDiverged = errors.New("sale: Redis and the database disagree")

// await returns a receipt that is finished once the database has the entry at head.
// With compare, the database is asked even if Redis says that the entry is stored.
func (w *logWriter) await(head Position, compare bool) *receipt {
	s := w.segment.shop
	r := &receipt{head: head, compare: compare && s.guarded(), done: make(chan struct{})}
	r.timer = time.AfterFunc(longestWait, func() {
		w.segment.stalled.Store(true)
		if s.guarded() {
			r.finish(errSlowDatabase)
		} else {
			r.finish(errNoWorker)
		}
	})
	w.mu.Lock()
	defer w.mu.Unlock()
	w.queued = append(w.queued, r)
	if !w.running {
		if w.running = s.startTask(); w.running {
			go w.run()
		} else {
			finishAll(w.queued, store.Unavailable(ErrClosed))
			w.queued = nil
		}
	}
	return r
}

func finishAll(receipts []*receipt, err error) {
	for _, r := range receipts {
		r.timer.Stop()
		r.finish(err)
	}
}

// gather adds the queued receipts to those that still wait. If none does, the goroutine is to end.
func (w *logWriter) gather(waiting []*receipt) []*receipt {
	w.mu.Lock()
	defer w.mu.Unlock()
	waiting, w.queued = slices.DeleteFunc(append(waiting, w.queued...), (*receipt).finished), nil
	w.running = len(waiting) > 0
	return waiting
}

func (w *logWriter) run() {
	s := w.segment.shop
	defer s.tasks.Done()
	var waiting []*receipt
	for pause := time.Duration(0); ; {
		if waiting = w.gather(waiting); len(waiting) == 0 {
			return
		}
		idle, err := w.step(waiting)
		switch {
		case err != nil:
			finishAll(waiting, w.explain(err))
			w.latest = nil
		case idle:
			pause = min(pause+time.Millisecond, 10*time.Millisecond)
			_ = sleep(s.life, pause) // the next step fails if the shop is closed
		default:
			pause = 0
		}
	}
}

// step tells Redis how far the database is, finishes the receipts that this allows, and
// stores what the others wait for. idle says that it can only wait for a worker.
//
// A Redis that has gone back in time uses the same positions for other entries, so a
// position alone could vouch for the wrong order. A receipt succeeds only if the log has
// both its entry and the database's latest, each with the right mark. That takes two
// steps: one commits, and the next reads the log again.
func (w *logWriter) step(waiting []*receipt) (idle bool, err error) {
	g := w.segment
	ctx, cancel := context.WithTimeout(g.shop.life, databaseWait)
	defer cancel()
	tail, err := w.readTail(ctx, waiting)
	if err != nil {
		return false, err
	}
	unfinished := 0
	for i, r := range waiting {
		switch {
		case !tail.present[i]: // Redis has lost it, or it is too old to tell
			finishAll(waiting[i:i+1], errAgain)
		case r.head.Index <= tail.stored.Index && !r.compare:
			g.stalled.Store(false)
			finishAll(waiting[i:i+1], nil)
		default:
			unfinished++
		}
	}
	if !g.shop.guarded() {
		return unfinished == len(waiting), nil
	}
	if unfinished == 0 {
		return false, nil
	}
	if err := w.commit(ctx, tail); err != nil {
		return false, err
	}
	// The next step checks what the database said against Redis, before it finishes them.
	for _, r := range waiting {
		r.compare = false
	}
	return false, nil
}

// logTail is what store.lua reads.
type logTail struct {
	stored  Position
	present []bool // for each receipt, whether the log has its entry
	entries []logEntry
}

type logEntry struct {
	Position
	taken, total int64
	records      string
}

func (w *logWriter) readTail(ctx context.Context, waiting []*receipt) (logTail, error) {
	g, latest, most := w.segment, Position{Index: -1}, 0
	if w.latest != nil {
		latest = *w.latest
	}
	if g.shop.guarded() {
		most = commitSize
	}
	args := append(make([]any, 0, 3+2*len(waiting)), latest.Index, latest.Mark, most)
	for _, r := range waiting {
		args = append(args, r.head.Index, r.head.Mark)
	}
	a, err := answerOf(g.send(ctx, false, storeScript, args...))
	if err != nil {
		return logTail{}, err
	}
	compared := w.latest != nil
	w.latest = nil
	texts, err := textsOf(as[[]any](a.value))
	switch {
	case err != nil:
		return logTail{}, err
	case len(texts) == 1:
		return logTail{}, errDiverged
	case len(texts)%5 != 2 || len(texts[1]) != len(waiting):
		return logTail{}, unexpected(texts)
	}
	if compared {
		g.readLease.Store(&readLease{a.source.server, w.asked})
	}
	tail := logTail{stored: Position{a.stored, texts[0]}}
	for _, flag := range texts[1] {
		tail.present = append(tail.present, flag == '1')
	}
	for fields := range slices.Chunk(texts[2:], 5) {
		number := func(i int) int64 { n, _ := strconv.ParseInt(fields[i], 10, 64); return n } // the script wrote them
		e := logEntry{Position{number(0), fields[1]}, number(2), number(3), fields[4]}
		if e.Index != a.stored+int64(len(tail.entries))+1 {
			break
		}
		tail.entries = append(tail.entries, e)
	}
	if most > 0 && len(tail.entries) == 0 && a.head.Index > a.stored {
		return logTail{}, errDiverged // someone else has trimmed the log
	}
	return tail, nil
}

// databaseError marks a failure of the database, as opposed to one of Redis.
type databaseError struct{ error }

func (e databaseError) Unwrap() error { return e.error }

// commit offers the database the entries, or with none only asks where it is.
func (w *logWriter) commit(ctx context.Context, tail logTail) error {
	g := w.segment
	commit, err := g.commitOf(tail)
	if err != nil {
		return err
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
		w.latest = &commit.Logs[0].To
		return g.handle.park(ctx, refusedOrders(commit, result.Refused))
	// Redis was read first, so the database cannot be behind it unless it has lost something.
	case result.Epoch != g.epoch || result.Log.Index <= tail.stored.Index:
		return errDiverged
	default: // another process has stored entries, which the next step looks for in this log
		w.latest = &result.Log
		return nil
	}
}

func (g *segment) commitOf(tail logTail) (commit *Commit, err error) {
	commit = &Commit{Sale: g.handle.info(), Epoch: g.epoch, Logs: []LogRange{{g.index, tail.stored, tail.stored}}}
	size := 0
	for _, e := range tail.entries {
		size += countRecords(e.records)
	}
	commit.Changes = make([]Event, 0, size)
	for _, e := range tail.entries {
		commit.Logs[0].To, commit.Taken, commit.Total = e.Position, commit.Taken+e.taken, commit.Total+e.total
		g.decodeRecords(e.records, func(change Event, _, _ string, unreadable error) {
			if unreadable != nil {
				err = unreadable
			} else if change.Change == nil || g.index == 0 { // the other segments only have copies of the settings
				commit.Changes = append(commit.Changes, change)
			}
		})
	}
	if err != nil {
		return nil, fmt.Errorf("%w: %w", errDiverged, err)
	}
	return commit, nil
}

// explain deals with the failure of a step, and returns what its callers are to hear.
func (w *logWriter) explain(err error) error {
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
