package sale

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"
)

// handle is what a shop remembers of a sale in one epoch.
type handle struct {
	shop                   *Shop
	id, incarnation, epoch string
	database               bool // the sale has one, whether or not this shop does
	server                 string
	items                  itemIndex
	segments               []*segment

	settings atomic.Pointer[Settings] // the latest that were seen
	shortage atomic.Pointer[shortage] // the latest proof that few units are free, if there are several segments
	missing  atomic.Int64             // since when the sale has been missing from Redis, in Unix nanoseconds
}

func (s *Shop) newHandle(settings Settings, epoch string, database bool) *handle {
	h := &handle{
		shop: s, id: settings.ID, incarnation: settings.Incarnation, epoch: epoch, database: database,
		items: newItemIndex(settings.Items), segments: make([]*segment, settings.Segments),
	}
	h.settings.Store(&settings)
	for i := range h.segments {
		g := s.segment(h.id, i, epoch)
		g.handle, g.items, g.refill, g.writer.segment = h, h.items, make(chan struct{}, 1), g
		g.idPrefix = orderID{sale: h.id, incarnation: h.incarnation, segment: i}.String()
		h.segments[i] = g
	}
	return h
}

func (h *handle) home() *segment { return h.segments[0] }

func (h *handle) info() Info { return h.settings.Load().Info }

func (h *handle) learn(settings Settings) {
	if known := h.settings.Load(); settings.Revision > known.Revision {
		h.settings.CompareAndSwap(known, &settings)
	}
}

func (h *handle) segmentOf(buyer string) *segment {
	if len(h.segments) == 1 {
		return h.home()
	}
	return h.segments[bucketOf(buyer, len(h.segments))]
}

// withSale calls f with the sale until it has an answer: see [Shop.retry].
func (s *Shop) withSale(ctx context.Context, id string, f func(*handle) error) error {
	return s.retry(ctx, func() error { return s.trySale(ctx, id, f) })
}

// trySale calls f with the sale. If f finds it out of date, damaged or on a new server,
// trySale sees to that and returns errAgain.
func (s *Shop) trySale(ctx context.Context, id string, f func(*handle) error) error {
	h := s.knownHandle(id)
	// A shop with a database gives it to every sale before it answers for that sale.
	if h == nil || !h.database && s.hasDatabase() {
		var err error
		if h, _, err = s.lookUp(ctx, id); err != nil {
			return err
		}
	}
	err := f(h)
	switch {
	case err == nil || isRefusal(err) && !errors.Is(err, ErrDamaged):
	case errors.Is(err, errNewServer):
		return orAgain(s.share(ctx, "check "+h.epoch, h.checkServers))
	case errors.Is(err, errStale) || errors.Is(err, ErrDamaged) || errors.Is(err, errSealed):
		return s.refresh(ctx, h, err)
	}
	return err
}

// orAgain is for work that only prepares another attempt: it turns success into errAgain.
func orAgain(err error) error {
	if err == nil || errors.Is(err, errStale) {
		return errAgain
	}
	return err
}

func (s *Shop) knownHandle(id string) *handle {
	known, _ := s.handles.Load(id)
	h, _ := known.(*handle)
	return h
}

// refresh reads the sale again, after a segment has turned a script away.
func (s *Shop) refresh(ctx context.Context, old *handle, trouble error) error {
	h, _, err := s.lookUp(ctx, old.id)
	switch {
	case err != nil:
		return err
	case h.epoch != old.epoch:
		return errAgain
	case errors.Is(trouble, errSealed):
		// The home may be open again, and the process that was to tell the others dead.
		if _, err := s.status(ctx, h); err != nil && !errors.Is(err, errNewServer) {
			return orAgain(err)
		}
		return errSealed
	default: // the home is as it was, so another segment is not
		return orAgain(s.load(ctx, h.id, h.epoch, nil))
	}
}

// lookUp reads a sale from Redis and remembers it. If the sale is not ready for use, it
// does what can be done about that, and returns errAgain if that worked.
func (s *Shop) lookUp(ctx context.Context, id string) (*handle, *summary, error) {
	if err := checkSaleID(id); err != nil {
		return nil, nil, err
	}
	home, err := s.segment(id, 0, "").summary(ctx)
	switch {
	case err != nil:
		return nil, nil, err
	case home.keys == 0 && !s.hasDatabase():
		return nil, nil, s.notInRedis(id, home)
	case home.stage == stageLoading && home.now.Before(home.lease):
		s.recovering.Store(id, nil)
		return nil, nil, ErrRecovering
	case home.format != "2" || home.stage == stageLoading || !home.whole() || !home.database && s.hasDatabase():
		return nil, nil, orAgain(s.load(ctx, id, home.epoch, nil))
	}
	h := s.remember(home)
	switch {
	case home.stage.gone():
		err = orAgain(h.finishDeletion(ctx))
	case home.stage == StageSealed && home.now.Sub(home.changed) > longestSeal:
		err = orAgain(h.unseal(ctx))
	}
	return h, home, err
}

func (s *Shop) remember(home *summary) *handle {
	id := home.settings.ID
	s.recovering.Delete(id)
	for {
		known := s.knownHandle(id)
		if known != nil && known.epoch == home.epoch {
			return known
		}
		h := s.newHandle(home.settings, home.epoch, home.database)
		h.server = home.presentServer
		if _, loaded := s.handles.LoadOrStore(id, h); !loaded || s.handles.CompareAndSwap(id, known, h) {
			return h
		}
	}
}

func (s *Shop) forget(id string) {
	s.handles.Delete(id)
	s.recovering.Delete(id)
}

// notInRedis answers for a shop that cannot ask the database. If it knew the sale to have
// one, and the server has changed since, a worker is about to bring the sale back: a
// payment must be told to wait for that, not that its order does not exist.
func (s *Shop) notInRedis(id string, home *summary) error {
	const longestRecovery = time.Minute
	if h := s.knownHandle(id); h != nil && h.database && h.server != home.presentServer {
		h.missing.CompareAndSwap(0, time.Now().UnixNano())
		if time.Since(time.Unix(0, h.missing.Load())) < longestRecovery {
			s.recovering.Store(id, nil)
			return errNeedsWorker
		}
	}
	s.forget(id)
	return unknownSale(id)
}

var errNeedsWorker = fmt.Errorf("%w; this shop has no database, so a worker must do that", ErrRecovering)
