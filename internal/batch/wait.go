package batch

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/holdfast-lock/holdfast/internal/interrupt"
)

// lateAfter is the least time after which a group is late. It is late within twice that.
const lateAfter = 5 * time.Millisecond

// completion is what the callers of one group wait for.
//
// To wait on their contexts as well would be a tenth of what an operation costs them. So they
// look at those only once the group is late, which is rare with a near and quick server.
type completion struct {
	done, doneOrLate chan struct{}
	signalled        atomic.Bool // doneOrLate is closed
}

// wait reports whether the group was done before ctx was seen to end.
func (c *completion) wait(ctx context.Context) bool {
	<-c.doneOrLate
	select {
	case <-c.done:
		return true
	default:
	}
	ended, alsoEnded := interrupt.Channels(ctx)
	select {
	case <-c.done:
		return true
	case <-ended:
	case <-alsoEnded:
	}
	return false
}

func (c *completion) complete() {
	close(c.done)
	c.signal()
}

func (c *completion) signal() {
	if !c.signalled.Swap(true) {
		close(c.doneOrLate)
	}
}

// lateness finds the late groups of a Batcher, whose mutex guards it. One timer that runs on
// while there are groups costs less than a timer for each.
type lateness struct {
	// older were there at the last tick already. Either list may have groups that are done.
	older, newer []*completion
	timer        *time.Timer
	ticking      bool
}

// watch makes c ready for its callers.
func (b *Batcher[T]) watch(c *completion) {
	c.done, c.doneOrLate = make(chan struct{}), make(chan struct{})
	l := &b.lateness
	l.newer = append(slices.DeleteFunc(l.newer, func(c *completion) bool { return c.signalled.Load() }), c)
	switch {
	case l.ticking:
	case l.timer == nil:
		l.timer = time.AfterFunc(lateAfter, b.signalLate)
	default:
		l.timer.Reset(lateAfter)
	}
	l.ticking = true
}

func (b *Batcher[T]) signalLate() {
	b.mu.Lock()
	defer b.mu.Unlock()
	l := &b.lateness
	for _, c := range l.older {
		c.signal()
	}
	clear(l.older)
	l.older, l.newer = l.newer, l.older[:0]
	if l.ticking = len(l.older) > 0; l.ticking {
		l.timer.Reset(lateAfter)
	}
}
