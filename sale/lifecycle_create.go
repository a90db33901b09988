package sale

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// Create starts a sale. Repeating it changes nothing and never adds stock, also after
// an [Shop.Edit], and with a database also after Redis has lost the sale. It fails with
// [ErrExists] if the sale exists with other settings, or if a sale with this id was
// deleted and the database has its sold orders: see [Shop.Recreate].
func (s *Shop) Create(ctx context.Context, spec Spec) error {
	return s.create(ctx, creation{spec: spec})
}

// Recreate is Create that also starts the id of a deleted sale over. Those who bought
// in that sale can buy again. Its orders stay readable and refundable.
func (s *Shop) Recreate(ctx context.Context, spec Spec) error {
	return s.create(ctx, creation{spec: spec, startOver: true})
}

// creation is a request to create a sale unless it exists.
type creation struct {
	spec      Spec
	startOver bool
}

func (s *Shop) create(ctx context.Context, c creation) (err error) {
	if c.spec, err = c.spec.normalized(); err != nil {
		return err
	}
	created := false
	return s.retry(ctx, func() error {
		home, err := s.segment(c.spec.ID, 0, "").summary(ctx)
		if err != nil {
			return err
		}
		if home.keys == 0 {
			err := s.load(ctx, c.spec.ID, "", &c)
			created = err == nil
			return orAgain(err) // whoever won, go on with what is there
		}
		if created && home.stage == StageOpen && home.settings.Original == c.spec.fingerprint() {
			s.remember(home)
			return nil
		}
		err = s.trySale(ctx, c.spec.ID, func(h *handle) error { return h.confirmCreated(ctx, c.spec) })
		if errors.Is(err, ErrUnknownSale) {
			return errAgain
		}
		return err
	})
}

// confirmCreated returns nil if the sale is the one that spec asks for, and is to stay.
func (h *handle) confirmCreated(ctx context.Context, spec Spec) error {
	all, err := h.allSummaries(ctx)
	switch {
	case err != nil:
		return err
	case all[0].stage == StageSealed:
		return errSealed
	}
	// The database may know that the sale has been deleted. If it cannot be asked, a
	// service that calls Create as it starts should still come up.
	if err := h.home().flush(ctx); err != nil && (!errors.Is(err, ErrUnavailable) || errors.Is(err, ErrRecovering)) {
		return err
	}
	if err := all[0].settings.checkMatches(spec); err != nil {
		return err
	}
	return h.shop.catalogAdd(ctx, h.info())
}

func (s *Settings) checkMatches(spec Spec) error {
	if wanted := spec.fingerprint(); wanted != s.Original && wanted != s.fingerprint() {
		return fmt.Errorf("%w with %s", ErrExists, s.differences(spec))
	}
	return nil
}

// settings returns those of the new sale, if it may follow the deleted ones that have had its id.
func (c *creation) settings(now time.Time, earlier []StoredSale) (Settings, error) {
	if n := len(earlier); n > 0 && earlier[n-1].Stage == StageDeleted && earlier[n-1].Taken > 0 && !c.startOver {
		return Settings{}, fmt.Errorf("%w in the database: it was deleted with %d units sold, and its buyers could buy again; "+
			"use another id, or force the creation", ErrExists, earlier[n-1].Taken)
	}
	info := Info{Spec: c.spec, Incarnation: randomID(incarnationLength), Created: now}
	return Settings{Info: info, Stage: StageOpen, Revision: 1, Original: c.spec.fingerprint()}, c.spec.checkNew(now)
}

// SpecError is what is wrong with one of the specs given to [Shop.CreateAll].
type SpecError struct {
	Index int
	Err   error
}

func (e *SpecError) Error() string { return fmt.Sprintf("sale number %d: %v", e.Index+1, e.Err) }
func (e *SpecError) Unwrap() error { return e.Err }

// CreateAll is Create for many sales. It creates none unless it finds nothing wrong with
// any. The error joins a [*SpecError] for each spec that failed. It is safe to repeat.
func (s *Shop) CreateAll(ctx context.Context, specs []Spec) error {
	const atOnce = 32
	first := make(map[string]int, len(specs))
	for i := range specs {
		if _, seen := first[specs[i].ID]; !seen {
			first[specs[i].ID] = i
		}
	}
	check := func(i int, spec Spec) error {
		if first[spec.ID] != i {
			return invalid("the sale id %.140q is given twice", spec.ID)
		}
		return s.checkCreatable(ctx, spec)
	}
	for _, step := range []func(int, Spec) error{check, func(_ int, spec Spec) error { return s.Create(ctx, spec) }} {
		failures := eachOf(specs, atOnce, step)
		for i, err := range failures {
			if err != nil {
				failures[i] = &SpecError{i, err}
			}
		}
		if err := errors.Join(failures...); err != nil {
			return err
		}
	}
	return nil
}

// checkCreatable returns the error that Create would, if nothing changes before then.
func (s *Shop) checkCreatable(ctx context.Context, spec Spec) error {
	spec, err := spec.normalized()
	if err != nil {
		return err
	}
	return s.retry(ctx, func() error {
		home, err := s.segment(spec.ID, 0, "").summary(ctx)
		if err != nil {
			return err
		}
		stored, err := s.findStored(ctx, spec.ID)
		if err != nil {
			return err
		}
		if live := firstLive(stored); live != nil {
			return live.checkMatches(spec)
		}
		if home.settings.Incarnation != "" && !home.settings.Stage.gone() {
			return home.settings.checkMatches(spec)
		}
		_, err = (&creation{spec: spec}).settings(home.now, stored)
		return err
	})
}
