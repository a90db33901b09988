package sale

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/holdfast-lock/holdfast/store"
)

// commitWait is the wait of one script's callers for the database to have the log up to
// the entry that their answer rests on. A nil one is already over.
type commitWait struct {
	head Position
	// compare asks for the database to be read even if Redis says that it has the entry,
	// since a Redis that has gone back in time says so too. Only the log's writer clears it.
	compare bool

	timer *time.Timer
	once  sync.Once
	done  chan struct{}
	err   error
}

var (
	errSlowDatabase = store.Unavailable(errors.New("sale: the database has not stored the change"))
	errNoWorker     = store.Unavailable(errors.New("sale: the sale has a database, this shop was not given it, " +
		"and no worker has stored the change"))
)

// awaitCommit starts to make an answer safe. One that the replicas have needs nothing more.
func (g *segment) awaitCommit(a answer, replicated bool) *commitWait {
	if replicated || a.stored >= a.head.Index {
		return nil
	}
	return g.writer.enqueue(&commitWait{head: a.head})
}

// awaitComparison is awaitCommit that asks the database in any case, if the shop can.
func (g *segment) awaitComparison(head Position) *commitWait {
	return g.writer.enqueue(&commitWait{head: head, compare: g.shop.hasDatabase()})
}

// end is finish for anyone but the timer.
func (c *commitWait) end(err error) {
	c.timer.Stop()
	c.finish(err)
}

func (c *commitWait) finish(err error) {
	c.once.Do(func() {
		c.err = err
		close(c.done)
	})
}

func (c *commitWait) finished() bool {
	select {
	case <-c.done:
		return true
	default:
		return false
	}
}

// wait returns nil once the entry is stored, and errAgain if it will never be.
func (c *commitWait) wait(ctx context.Context) error {
	if c == nil {
		return nil
	}
	select {
	case <-c.done:
		return c.err
	case <-ctx.Done():
		return store.Unavailable(ctx.Err()) // it may yet be stored, so this is no refusal
	}
}

// flush returns once the database has all of the segment's log, and nothing beyond it.
func (g *segment) flush(ctx context.Context) error {
	if !g.handle.database {
		return nil
	}
	t, err := g.checkedSummary(ctx)
	if err != nil {
		return err
	}
	return g.awaitComparison(t.head).wait(ctx)
}

func (h *handle) flush(ctx context.Context) error {
	return each(h.segments, func(_ int, g *segment) error { return g.flush(ctx) })
}
