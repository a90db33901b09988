package sqlstore

import (
	"context"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// A store sweeps at most this often, and while in use at least this often.
	leastSweepGap, longestSweepGap = time.Second, time.Minute
	sweepPage                      = 2048
)

// sweeper deletes the expired rows of names that nobody asks for again. They
// block no one, so it is only tidiness, and an idle store does not poll for them.
type sweeper struct {
	store   *lockTable
	ctx     context.Context
	cancel  context.CancelFunc
	running sync.WaitGroup
	// pending is set if a sweep should follow the next use.
	pending atomic.Bool
	// recent is when use last led to a sweep.
	recent atomic.Pointer[time.Time]

	mu    sync.Mutex
	timer *time.Timer
	due   time.Time
}

func newSweeper(s *lockTable) *sweeper {
	w := &sweeper{store: s}
	w.ctx, w.cancel = context.WithCancel(context.Background())
	return w
}

// afterUse sweeps, unless use has lately done so. The first sweep is at once, for the
// sake of programs that run briefly.
//
// Fifty waiting processes must not take a hundred of the server's connections. So while
// claims wait, a sweep follows their look on its connection, and delays no grant.
func (w *sweeper) afterUse(db session, allWaiting bool) {
	if last := w.recent.Load(); !w.pending.Swap(false) && last != nil && time.Since(*last) < longestSweepGap {
		return
	}
	now := time.Now()
	if w.recent.Store(&now); allWaiting {
		w.report(w.sweep(db))
	} else {
		w.run(w.sweepOnOwnConnection)
	}
}

// after asks for a sweep once d has passed.
func (w *sweeper) after(d time.Duration) { w.schedule(d + leastSweepGap) }

// run calls f in the background, with a context that ends at close.
func (w *sweeper) run(f func(context.Context)) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.ctx.Err() == nil {
		w.running.Go(func() { f(w.ctx) })
	}
}

func (w *sweeper) schedule(d time.Duration) {
	w.mu.Lock()
	defer w.mu.Unlock()
	now := time.Now()
	due := now.Add(d)
	if w.ctx.Err() != nil || w.due.After(now) && w.due.Before(due) {
		return
	}
	if w.timer != nil {
		w.timer.Stop()
	}
	w.due, w.timer = due, time.AfterFunc(d, func() {
		if w.store.claims.anyWaiting() {
			w.pending.Store(true)
		} else {
			w.run(w.sweepOnOwnConnection)
		}
	})
}

func (w *sweeper) sweepOnOwnConnection(ctx context.Context) {
	w.report(w.store.connectIfExists(ctx, w.sweep))
}

// sweep also finds when the next row that is only running out will be dead.
func (w *sweeper) sweep(db session) error {
	rows, err := query(db, "SELECT id, name, ticket, max_holders, state, since, expires + linger AS dead, {now} FROM {table} "+
		"WHERE state = 3 OR "+isDead+" ORDER BY dead LIMIT ?", []any{sweepPage}, scanRow)
	if err != nil {
		return err
	}
	var dead []string
	for _, r := range rows {
		if !r.expired() {
			w.after(r.left())
			break
		}
		dead = append(dead, r.id)
	}
	if _, err = db.delete(dead, isDead); err == nil && len(dead) == sweepPage {
		w.schedule(0)
	}
	return err
}

func (w *sweeper) report(err error) {
	if err != nil && w.ctx.Err() == nil {
		w.store.hooks.Logger.Debug("holdfast: sweeping expired rows failed", "error", err)
		w.pending.Store(true)
	}
}

func (w *sweeper) close() {
	w.mu.Lock()
	w.cancel()
	if w.timer != nil {
		w.timer.Stop()
	}
	w.mu.Unlock()
	w.running.Wait()
}
