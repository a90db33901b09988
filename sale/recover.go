package sale

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"
)

// loading puts a sale into Redis. It is the one way in: for a new sale, for one in
// format 1, for one that is given a database, and for one that Redis has lost, lost part
// of, or taken back in time. It has four steps, and can be cut short anywhere and done again:
//
//  1. Stop the segments, by giving them a new epoch and the stage "loading".
//  2. Give the database that epoch, so that no batch from before can be committed later.
//  3. Store what Redis has and the database lacks, from the segments that have not gone back in time.
//  4. Write the segments afresh from the result. Once the read leases from before step 2 have
//     run out, start them, the home last.
//
// Without a database, steps 2 and 3 only read the orders that Redis has.
type loading struct {
	shop      *Shop
	id, epoch string
	before    summaries // of each segment, as it was before step 4
	loaded    int64     // orders
	repair    bool      // an operator has asked for the sale to be stored in this database
}

const (
	// loadLease is how long others wait for a process that has begun to load a sale and fallen silent.
	loadLease = 3 * time.Second
	// longestLoad bounds the loading of the largest sale.
	longestLoad = 10 * time.Minute
)

func (s *Shop) newLoading(id string) *loading {
	return &loading{shop: s, id: id, epoch: randomID(markLength)}
}

// load loads a sale, unless its home's epoch is no longer the one seen. If there is no such
// sale it creates one, or with a nil creation returns ErrUnknownSale.
func (s *Shop) load(ctx context.Context, id, seen string, c *creation) error {
	key := "load " + seen + " " + id
	if c != nil {
		key = fmt.Sprint("create ", c.spec.fingerprint(), c.startOver, " ", id)
	}
	return s.share(ctx, key, func(ctx context.Context) error { return s.newLoading(id).run(ctx, seen, c) })
}

func (l *loading) run(ctx context.Context, seen string, c *creation) error {
	s := l.shop
	ctx, cancel := context.WithTimeout(ctx, longestLoad)
	defer cancel()
	// All segments are read before any is stopped. A process that wakes from a long pause then
	// finds that none has the epoch that it saw, and cannot stop a sale that another has started.
	read := func(segments int) error {
		err := l.read(ctx, segments)
		if err == nil && l.before[0].epoch != seen {
			return errAgain
		}
		return err
	}
	if err := read(1); err != nil {
		return err
	}
	target, isNew, err := l.choose(ctx, c)
	if errors.Is(err, ErrUnknownSale) {
		s.forget(l.id)
		if l.before[0].keys > 0 { // Redis has brought back a sale that was deleted
			if err = read(cmp.Or(l.before[0].settings.Segments, MaxSegments)); err == nil {
				err = l.removeAll(ctx)
			}
			return orAgain(err)
		}
	}
	if err != nil {
		return err
	}
	if segments := max(target.Segments, l.before[0].settings.Segments); segments > 1 {
		if err := read(segments); err != nil {
			return err
		}
	}
	if !s.hasDatabase() {
		if err := l.checkWhole(target, isNew); err != nil {
			return err
		}
	}
	var created *Settings
	if isNew {
		created = &target
	}
	// Every process that notices a loss gets this far. Those that come second have nothing to report.
	if err := l.begin(ctx, created); err != nil {
		return orAgain(err)
	}
	if isNew {
		return l.replace(ctx, target, true)
	}
	return l.recover(ctx, target)
}

// recover is replace for a sale that existed, with word to the log and the observer.
func (l *loading) recover(ctx context.Context, target Settings) error {
	s, start := l.shop, time.Now()
	s.recovering.Store(l.id, nil)
	s.losses.Add(1)
	s.logger.WarnContext(ctx, "sale: loading the sale into Redis", "sale", l.id, "because", l.cause(target))
	err := l.replace(ctx, target, false)
	if errors.Is(err, errAgain) {
		s.logger.InfoContext(ctx, "sale: loading starts again, since Redis or the database changed meanwhile", "sale", l.id)
		return err
	}
	if observer, ok := s.observer.(RecoveryObserver); ok {
		observer.Recovery(l.id, l.loaded, time.Since(start), err)
	}
	if err != nil {
		s.logger.WarnContext(ctx, "sale: loading failed; will retry", "sale", l.id, "error", err)
		if errors.Is(err, ErrUnavailable) {
			return fmt.Errorf("%w: %w", ErrRecovering, err)
		}
		return err
	}
	s.recovering.Delete(l.id)
	s.logger.InfoContext(ctx, "sale: loaded", "sale", l.id, "orders", l.loaded, "took", time.Since(start))
	return nil
}

func (l *loading) cause(target Settings) string {
	switch home := l.before[0]; {
	case home.keys == 0:
		return "Redis does not have it"
	case home.stage == stageLoading:
		return "an earlier attempt did not finish"
	case home.format == "1":
		return "it is in an older format"
	case home.whole() && home.settings.Incarnation != target.Incarnation:
		return "Redis has another sale in its place"
	case home.whole() && !home.database:
		return "it is being given a database"
	default:
		return "Redis and the database disagree"
	}
}

func (l *loading) read(ctx context.Context, segments int) error {
	l.before = make(summaries, segments)
	return each(l.before, func(i int, _ *summary) (err error) {
		l.before[i], err = l.shop.segment(l.id, i, "").summary(ctx)
		return err
	})
}

// step runs one of load.lua's on a segment that has the new epoch.
func (l *loading) step(ctx context.Context, index int, replicated bool, args ...any) error {
	_, err := replyOf[int64](l.shop.segment(l.id, index, l.epoch).send(ctx, replicated, loadScript, args...))
	return err
}

// begin stops the segments. The home goes first, and decides between processes that race.
// The settings of a new sale go with it, so that another process can finish its creation.
func (l *loading) begin(ctx context.Context, created *Settings) error {
	stop := func(i int, t *summary) error {
		args := []any{"begin", l.epoch, 0}
		if i == 0 {
			args[2] = loadLease.Milliseconds()
		}
		if l.shop.hasDatabase() {
			args = append(args, "database", "1")
		}
		if created != nil {
			args = append(args, "settings", created.encode())
		}
		_, err := replyOf[int64](l.shop.segment(l.id, i, t.epoch).send(ctx, false, loadScript, args...))
		return err
	}
	if err := stop(0, l.before[0]); err != nil {
		return err
	}
	return each(l.before[1:], func(i int, t *summary) error { return stop(i+1, t) })
}

// removeAll deletes the segments that were read, unless another process has loaded one since.
func (l *loading) removeAll(ctx context.Context) error {
	if err := l.begin(ctx, nil); err != nil {
		return err
	}
	return l.removeFrom(ctx, 0)
}

// removeFrom deletes the stopped segments from that index on.
func (l *loading) removeFrom(ctx context.Context, first int) error {
	var segments []*segment
	for i := first; i < len(l.before); i++ {
		segments = append(segments, l.shop.segment(l.id, i, l.epoch))
	}
	old := l.before[0].settings.Info
	old.ID = l.id
	return l.shop.remove(ctx, old, segments)
}

// keepLease renews the lease until stop is called. After a failure, stop gives it up.
func (l *loading) keepLease(ctx context.Context) (stop func(failed bool)) {
	renewing, cancel := context.WithCancel(ctx)
	done := make(chan struct{})
	go func() {
		defer close(done)
		for sleep(renewing, loadLease/6) == nil {
			_ = l.step(renewing, 0, false, "renew", loadLease.Milliseconds()) // a lost lease shows at the next step
		}
	}()
	return func(failed bool) {
		cancel()
		if <-done; failed {
			// A short rest keeps a crowd from starting one attempt after another.
			_ = l.step(ctx, 0, false, "renew", (100 * time.Millisecond).Milliseconds()) // or else it lapses
		}
	}
}

// replace does the steps that follow begin.
func (l *loading) replace(ctx context.Context, target Settings, isNew bool) (err error) {
	stop := l.keepLease(ctx)
	defer func() { stop(err != nil) }()

	if !isNew {
		// Only now do they stand still.
		if err := l.read(ctx, len(l.before)); err != nil {
			return err
		}
		if slices.ContainsFunc(l.before, func(t *summary) bool { return t.epoch != l.epoch }) {
			return errAgain
		}
	}
	h := l.shop.newHandle(target, l.epoch, l.shop.hasDatabase())
	plan, err := l.reconcile(ctx, h, isNew)
	if old := l.before[0].settings.Incarnation; err == nil && old != "" && old != target.Incarnation {
		err = l.removeFrom(ctx, len(h.segments))
	}
	if err == nil {
		err = l.write(ctx, h, plan)
	}
	if err != nil {
		return orAgain(err)
	}
	return nil
}
