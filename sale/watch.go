package sale

import (
	"context"
	"errors"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

// notice is the message that a script publishes when it has logged something.
type notice struct {
	sale         string
	storesItself bool // the script's caller takes the entry to the database
}

func (n notice) String() string {
	if n.storesItself {
		return "=" + n.sale
	}
	return "+" + n.sale
}

// channel is where notices go.
func (s *Shop) channel() string { return s.policy.Prefix + "\xffwork" }

const (
	// sweepPause is the time between a watcher's unasked visits. Each is to one sale, so
	// that any number of idle sales cost the same. They make good a notice that was lost.
	sweepPause = 200 * time.Millisecond
	// sweepWithoutNotices is how many sales are visited each time where Redis refuses to subscribe.
	sweepWithoutNotices = 50
	// retryPause is how long a sale waits after a failure, and a rejected entry too.
	retryPause   = 500 * time.Millisecond
	visitsAtOnce = 8
	// never is the answer of a visit that leaves nothing to come back for.
	never time.Duration = -1
)

// visit is what a watcher learns from one visit to a sale.
type visit struct {
	next            time.Duration // when to come back unasked, or never
	waiting, parked int64
}

// watcher visits a sale when it has work, and leaves it alone otherwise.
type watcher struct {
	shop  *Shop
	group string
	only  []string // nil for all sales
	// storedDelay is how long a notice waits if its sender stores the entry itself.
	storedDelay time.Duration
	visit       func(ctx context.Context, id string) (visit, error)

	slots      chan struct{} // one for each visit in progress
	visitors   sync.WaitGroup
	subscribed atomic.Bool
	wakeAll    atomic.Bool

	mu       sync.Mutex
	alarms   map[string]*alarm // of the sales that have a visit ahead
	backlogs map[string]visit  // of the sales that have any
}

// alarm is the time of a sale's next visit. It is guarded by the watcher's mutex.
type alarm struct {
	due   time.Time // zero during a visit, until another is asked for
	moved chan struct{}
}

// run returns when ctx ends or the shop is closed, with the reason.
func (w *watcher) run(ctx context.Context) error {
	ctx, cancel := w.shop.untilClosed(ctx)
	w.slots, w.alarms, w.backlogs = make(chan struct{}, visitsAtOnce), map[string]*alarm{}, map[string]visit{}
	defer w.visitors.Wait()
	defer cancel()
	if w.shop.life.Err() != nil {
		return context.Cause(w.shop.life)
	}
	w.visitors.Go(func() { w.listen(ctx) })

	var unswept []string
	w.wakeAll.Store(true)
	for round, losses := 0, w.shop.losses.Load(); ; round++ {
		// What has happened to one sale has probably happened to others.
		if seen := w.shop.losses.Load(); round%5 == 0 && seen != losses {
			losses = seen
			w.wakeAll.Store(true)
		}
		// A few sales are not gone through more than once a second, unless no notices come.
		if len(unswept) > 0 || round%5 == 0 || w.wakeAll.Load() || !w.subscribed.Load() {
			unswept = w.sweep(ctx, unswept)
		}
		if round%5 == 0 {
			w.observe()
		}
		if sleep(ctx, sweepPause) != nil {
			return context.Cause(ctx)
		}
	}
}

// sweep wakes the next sales, and returns those that are left.
func (w *watcher) sweep(ctx context.Context, unswept []string) []string {
	all := w.wakeAll.Swap(false)
	if all || len(unswept) == 0 {
		var err error
		if unswept = w.only; unswept == nil {
			unswept, err = w.shop.Sales(ctx)
		}
		if w.report(ctx, "listing the sales", "", err); err != nil && all {
			w.wakeAll.Store(true)
		}
	}
	n := 1
	if all {
		n = len(unswept)
	} else if !w.subscribed.Load() {
		n = sweepWithoutNotices
	}
	n = min(n, len(unswept))
	for _, id := range unswept[:n] {
		w.wake(ctx, id, 0)
	}
	return unswept[n:]
}

// listen keeps a subscription to the notices. Without one the sweep does the work.
func (w *watcher) listen(ctx context.Context) {
	for pause := sweepPause; ; pause = min(2*pause, 10*time.Second) {
		if subscription, end, err := w.shop.redis.Subscribe(ctx, w.shop.channel()); err == nil {
			stop := context.AfterFunc(ctx, end)
			w.receive(ctx, subscription)
			if stop() {
				end()
			}
		}
		if w.subscribed.Swap(false) {
			pause = sweepPause
		}
		if sleep(ctx, pause) != nil {
			return
		}
	}
}

// receive returns when the connection is broken, or silent although it was pinged.
func (w *watcher) receive(ctx context.Context, subscription *redis.PubSub) {
	const longestSilence = 3 * time.Second
	for pinged := false; ; {
		message, err := subscription.ReceiveTimeout(ctx, longestSilence)
		var timeout net.Error
		if silent := errors.As(err, &timeout) && timeout.Timeout(); silent && !pinged {
			err = subscription.Ping(ctx)
		}
		if pinged = message == nil; err != nil {
			return
		}
		switch m := message.(type) {
		case *redis.Message:
			if len(m.Payload) > 1 {
				w.onNotice(ctx, notice{m.Payload[1:], m.Payload[0] == '='})
			}
		case *redis.Subscription: // notices were missed, and Redis may have restarted
			w.subscribed.Store(true)
			w.wakeAll.Store(true)
		}
	}
}

func (w *watcher) onNotice(ctx context.Context, n notice) {
	switch {
	case w.only != nil && !slices.Contains(w.only, n.sale):
	case n.storesItself:
		w.wake(ctx, n.sale, w.storedDelay)
	default:
		w.wake(ctx, n.sale, 0)
	}
}

// wake has the sale visited after that long at the latest.
func (w *watcher) wake(ctx context.Context, id string, after time.Duration) {
	due := time.Now().Add(after)
	w.mu.Lock()
	defer w.mu.Unlock()
	a := w.alarms[id]
	if a == nil {
		a = &alarm{moved: make(chan struct{}, 1)}
		w.alarms[id] = a
		w.visitors.Go(func() { w.visitWhenDue(ctx, id, a) })
	}
	if a.due.IsZero() || due.Before(a.due) {
		a.due = due
		select {
		case a.moved <- struct{}{}:
		default:
		}
	}
}

// visitWhenDue visits one sale whenever its alarm is due, and returns once none is set.
func (w *watcher) visitWhenDue(ctx context.Context, id string, a *alarm) {
	for pause := time.Duration(0); ctx.Err() == nil; {
		wait, set := w.takeAlarm(id, a)
		if !set {
			return
		}
		if wait > 0 {
			select {
			case <-time.After(wait):
			case <-a.moved:
			case <-ctx.Done():
			}
			continue
		}
		w.slots <- struct{}{}
		v, err := w.visit(ctx, id)
		<-w.slots
		switch {
		case errors.Is(err, ErrUnknownSale):
			v = visit{next: never}
		case err != nil:
			w.note(id, v)
			w.report(ctx, "working on a sale", id, err)
			pause = min(pause+retryPause, 4*retryPause)
			_ = sleep(ctx, pause) // whatever notices come
			w.wake(ctx, id, 0)
			continue
		}
		w.note(id, v)
		if pause = 0; v.next != never {
			w.wake(ctx, id, v.next)
		}
	}
}

// takeAlarm returns the time until the alarm, and clears it if that has come.
func (w *watcher) takeAlarm(id string, a *alarm) (wait time.Duration, set bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if a.due.IsZero() {
		delete(w.alarms, id)
		return 0, false
	}
	if wait = time.Until(a.due); wait <= 0 {
		a.due = time.Time{}
	}
	return wait, true
}

func (w *watcher) note(id string, v visit) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.backlogs[id] = v; v.waiting+v.parked == 0 {
		delete(w.backlogs, id)
	}
}

func (w *watcher) observe() {
	if w.shop.observer == nil {
		return
	}
	var waiting, parked int64
	w.mu.Lock()
	for _, v := range w.backlogs {
		waiting, parked = waiting+v.waiting, parked+v.parked
	}
	w.mu.Unlock()
	w.shop.observer.Backlog(w.group, waiting, parked)
}

func (w *watcher) report(ctx context.Context, doing, id string, err error) {
	if err != nil && ctx.Err() == nil && !errors.Is(err, ErrClosed) {
		w.shop.logger.WarnContext(ctx, "sale: "+doing+" failed; will retry", "group", w.group, "sale", id, "error", err)
	}
}
