package sale

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"golang.org/x/sync/singleflight"
)

// The stages of a home segment. Only a ready sale can be used.
const (
	stageCreating  = "creating"
	stageRestoring = "restoring"
	stageReady     = "ready"
	stageDeleting  = "deleting"

	stagesBeforeDeletion = stageCreating + " " + stageRestoring + " " + stageReady // as set.lua takes them
)

// listing is what never changes about a sale, short of a Delete or a Restore.
type listing struct {
	Info
	segments []*segment
	// scarcity is the latest proof that few units are free, if there are several segments.
	scarcity atomic.Pointer[scarcity]
	// vetted is set once the archive has answered. See [Shop.Guard].
	vetted  atomic.Bool
	vetting singleflight.Group
}

func (s *Shop) newListing(info Info, epoch string) *listing {
	l := &listing{Info: info, segments: make([]*segment, info.Segments)}
	for i := range l.segments {
		l.segments[i] = s.segment(info.ID, i, info.Incarnation, epoch)
	}
	return l
}

func (l *listing) home() *segment { return l.segments[0] }

func (l *listing) segmentOf(buyer string) *segment {
	if len(l.segments) == 1 {
		return l.home()
	}
	return l.segments[spread(buyer, len(l.segments))]
}

// tallyHome reads a sale's home segment, whatever it holds.
func (s *Shop) tallyHome(ctx context.Context, id string) (*tally, error) {
	if err := checkSaleID(id); err != nil {
		return nil, err
	}
	return s.tally(ctx, s.segment(id, 0, "", ""))
}

// lookUp reads a sale from Redis and remembers it.
func (s *Shop) lookUp(ctx context.Context, id string) (*listing, error) {
	home, err := s.tallyHome(ctx, id)
	switch {
	case err != nil:
		return nil, err
	case home.keys > 0 && home.epoch == "":
		return nil, ErrDamaged
	case home.stage == stageRestoring:
		return nil, fmt.Errorf("%w: a rebuild has not finished", ErrDamaged)
	case home.stage != stageReady:
		return nil, unknownSale(id)
	}
	l := s.newListing(home.info, home.epoch)
	l.home().evicting.Store(home.evicting)
	l.vetted.Store(home.answered)
	if known, loaded := s.listings.LoadOrStore(id, l); loaded && known.(*listing).home().epoch == home.epoch {
		return known.(*listing), nil
	}
	s.listings.Store(id, l)
	return l, nil
}

// withSale persists in calling f with the sale, which it reads again whenever f
// finds it out of date.
func (s *Shop) withSale(ctx context.Context, id string, f func(*listing) error) error {
	var stale *listing
	return s.persist(ctx, func() (err error) {
		known, _ := s.listings.Load(id)
		l, _ := known.(*listing)
		if l == nil || stale != nil {
			if l, err = s.lookUp(ctx, id); err != nil {
				return err
			}
			if stale != nil && stale.home().epoch == l.home().epoch {
				return ErrDamaged // the home is as it was, so another segment is gone
			}
			stale = nil
		}
		if err = f(l); err != nil && errors.Is(err, errStale) {
			s.listings.CompareAndDelete(id, l)
			stale = l
			return errAgain
		}
		return err
	})
}
