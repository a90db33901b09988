package sale

import (
	"context"
	"fmt"
	"time"

	"github.com/holdfast-lock/holdfast/store"
)

// Archive remembers sales outside Redis, so that one that Redis has lost is not
// started again with its full stock. Package sqlorders has one. Its methods must be
// safe to repeat; an outage is an error that matches [ErrUnavailable].
type Archive interface {
	// Admit records a sale. It returns the incarnation of another one with the same
	// id that was never retired, or "" if there is none.
	Admit(ctx context.Context, sale Info) (lost string, err error)
	// Retire records that a sale was deleted on purpose. An Admit of that sale may
	// come later, and must not undo it.
	Retire(ctx context.Context, id, incarnation string) error
	// Reinstate records that a sale is being restored: it is no longer retired, and
	// every other one with its id is.
	Reinstate(ctx context.Context, sale Info) error
}

// Guard makes the shop ask archive about each new sale before it opens, sells or
// consumes it. A sale that takes the place of a lost one is then [Barred] for every
// shop. The answer is kept in Redis, so only a sale's first use needs the archive.
// Guard does no I/O.
func (s *Shop) Guard(archive Archive) { s.archive.Store(&archive) }

// Marks are fields of the home segment. They are only ever set, so one that arrives
// late undoes nothing.
const (
	markAsked    = "asked" // the archive may know the sale, and so must be told of its deletion
	markAnswered = "answered"
)

// mark fails once the sale's deletion has begun.
func (s *Shop) mark(ctx context.Context, l *listing, mark string) error {
	set, err := s.count(ctx, l.home(), setScript, "stage", stagesBeforeDeletion, mark, 1)
	if err == nil && set == 0 {
		return errStale
	}
	return err
}

// archiveWait bounds the calls to an archive, which no one caller's context may cut short.
const archiveWait = 10 * time.Second

var errBarred = fmt.Errorf("%w: an earlier sale with this id was lost, so this one would sell its stock again "+
	"(to start afresh, rebuild it and then delete it)", ErrDamaged)

// vet returns nil once the sale is barred if it has to be, or if the shop has no archive.
func (s *Shop) vet(ctx context.Context, l *listing) error {
	archive := s.archive.Load()
	if archive == nil || l.vetted.Load() {
		return nil
	}
	select {
	case result := <-l.vetting.DoChan("", func() (any, error) { return nil, s.ask(*archive, l) }):
		if isContextError(result.Err) {
			return store.Unavailable(result.Err) // not the caller's context
		}
		if result.Err == nil {
			l.vetted.Store(true)
		}
		return result.Err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// vettedStatus is Status once the archive has had its say.
func (s *Shop) vettedStatus(ctx context.Context, id string) (status Status, err error) {
	err = s.withSale(ctx, id, func(l *listing) (err error) {
		if err = s.vet(ctx, l); err == nil {
			status, err = s.status(ctx, l)
		}
		return err
	})
	return status, err
}

func (s *Shop) ask(archive Archive, l *listing) error {
	ctx, cancel := context.WithTimeout(s.life, archiveWait)
	defer cancel()
	// Another process may have asked since the sale was looked up.
	home, err := s.tally(ctx, l.home())
	if err != nil || home.epoch == l.home().epoch && home.answered {
		return err
	}
	if err := s.mark(ctx, l, markAsked); err != nil {
		return err
	}
	if err := s.reportDeletions(ctx); err != nil {
		return err
	}
	lost, err := archive.Admit(ctx, l.Info)
	if err == nil && lost != "" {
		s.logger.ErrorContext(ctx, "sale: barred, because Redis has lost an earlier sale with this id; rebuild that", "sale", l.ID, "lost", lost)
		err = s.moveGates(ctx, l, Barred)
	}
	if err != nil {
		return err
	}
	return s.mark(ctx, l, markAnswered)
}

// reinstate tells the archive, if the shop has one, that the sale is being restored.
func (s *Shop) reinstate(ctx context.Context, l *listing) error {
	archive := s.archive.Load()
	if archive == nil {
		return nil
	}
	if err := s.mark(ctx, l, markAsked); err != nil {
		return err
	}
	return (*archive).Reinstate(ctx, l.Info)
}

// noteDeletion leaves word for the archive, which the deleting shop may not have.
// The sale's deletion must have begun, so that nobody begins to ask.
func (s *Shop) noteDeletion(ctx context.Context, home *tally) error {
	now, err := s.tallyHome(ctx, home.info.ID)
	if err != nil || now.epoch != home.epoch || !now.asked {
		return err
	}
	return deletions.add(ctx, s, home.info)
}

// reportDeletions passes on the word that noteDeletion has left, if the shop has an archive.
func (s *Shop) reportDeletions(ctx context.Context) error {
	archive := s.archive.Load()
	if archive == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, archiveWait)
	defer cancel()
	deleted, err := deletions.members(ctx, s)
	for _, info := range deleted {
		if err == nil {
			err = s.retire(ctx, *archive, info)
		}
		if err == nil {
			err = deletions.remove(ctx, s, info)
		}
	}
	return err
}

// retire takes its word back if a restoration of the sale has overtaken it.
func (s *Shop) retire(ctx context.Context, archive Archive, deleted Info) error {
	if err := archive.Retire(ctx, deleted.ID, deleted.Incarnation); err != nil {
		return err
	}
	home, err := s.tallyHome(ctx, deleted.ID)
	if err != nil || home.info.Incarnation != deleted.Incarnation || home.stage == stageDeleting {
		return err
	}
	return archive.Reinstate(ctx, home.info)
}
