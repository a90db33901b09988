package sale

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Stage is where a sale stands in its life cycle. The table of what each stage allows,
// and of the stages that may follow it, is in lua/lifecycle.lua, where every script
// enforces it. [Phase] is the view of a buyer, which also looks at the clock.
type Stage string

// The stages of a sale.
const (
	StageOpen   Stage = "open"
	StagePaused Stage = "paused"
	StageHalted Stage = "halted"
	StageEnded  Stage = "ended"
	// StageSealed lasts for the moment in which Delete checks the sale.
	StageSealed Stage = "sealed"
	// StageDeleted is the end by [Shop.Delete], and StageDiscarded that by [Shop.Discard].
	StageDeleted   Stage = "deleted"
	StageDiscarded Stage = "discarded"

	stageAbsent  Stage = "absent"
	stageLoading Stage = "loading"
)

func (s Stage) gone() bool { return s == StageDeleted || s == StageDiscarded }

// Settings is all that is stored of a sale besides its orders and restocks.
type Settings struct {
	Info
	Stage Stage
	// Unsealed is the stage that a sealed sale came from.
	Unsealed Stage `json:",omitempty"`
	// Revision rises with each change.
	Revision int64
	// Original is a fingerprint of the spec that the sale was created with.
	Original string
	// LimitLowered is set once an edit may have left buyers above a limit.
	LimitLowered bool `json:",omitempty"`
}

// unsealedStage is the stage, or for a sealed sale the one that it came from.
func (s *Settings) unsealedStage() Stage { return cmp.Or(s.Unsealed, s.Stage) }

// moveTo gives the settings a stage other than sealed.
func (s *Settings) moveTo(stage Stage) { s.Stage, s.Unsealed = stage, "" }

func (s *Settings) encode() string {
	text, _ := json.Marshal(s) // of plain fields and checked times
	return string(text)
}

// stateFields returns the settings as a state hash has them: whole, and in the parts that scripts read.
func (s *Settings) stateFields() []any {
	var limits strings.Builder
	for i, item := range s.Items {
		if item.PerBuyer > 0 {
			fmt.Fprintf(&limits, "/%d:%d", i, item.PerBuyer)
		}
	}
	return []any{
		"settings", s.encode(), "revision", s.Revision, "per_buyer", s.PerBuyer, "item_limits", limits.String(),
		"opens", millisOf(s.Opens), "closes", millisOf(s.Closes), "hold", s.Hold.Milliseconds(),
	}
}

// Pause refuses new purchases until Resume. Orders can still be moved, and holds
// still expire.
func (s *Shop) Pause(ctx context.Context, id string) error { return s.setStage(ctx, id, StagePaused) }

// Resume opens a sale that is paused or halted. It fails with [ErrUnsettled] while more
// units are taken than there is stock.
func (s *Shop) Resume(ctx context.Context, id string) error { return s.setStage(ctx, id, StageOpen) }

// End refuses new purchases for good. Orders can still be moved.
func (s *Shop) End(ctx context.Context, id string) error { return s.setStage(ctx, id, StageEnded) }

func (s *Shop) setStage(ctx context.Context, id string, stage Stage) error {
	return s.withSale(ctx, id, func(h *handle) error {
		if stage == StageOpen {
			if err := h.prepareToOpen(ctx); err != nil {
				return err
			}
		}
		return h.change(ctx, func(settings *Settings) error {
			settings.moveTo(stage)
			return nil
		})
	})
}

// prepareToOpen makes good what a recovery left the home short of. Until then the sale
// must stay shut, or a unit that returns to another segment would be sold twice.
func (h *handle) prepareToOpen(ctx context.Context) error {
	all, err := h.allSummaries(ctx)
	if err == nil {
		err = h.catchUpSettings(ctx, all)
	}
	switch {
	case err != nil || all[0].available >= 0 || all[0].stage == StageEnded:
		return err
	case all.free() < 0:
		return fmt.Errorf("%w: its orders take %d units more than its stock; restock it, or cancel or refund orders", ErrUnsettled, -all.free())
	}
	if enough, err := h.pull(ctx, h.home(), 0, all); !enough {
		return cmp.Or(err, errAgain)
	}
	return nil
}

// Edit is changes to a sale's settings. A nil field leaves its setting as it is, and a
// zero value means what it does in a [Spec].
type Edit struct {
	PerBuyer      *int64
	Opens, Closes *time.Time
	Hold          *time.Duration
	// ItemLimits has a new PerBuyer for some items, by their ids.
	ItemLimits map[string]int64
}

// Edit changes a sale while it runs. Orders that exist keep their units and their holds,
// even if a limit is now below them. After [Shop.End] it fails with [ErrEnded].
func (s *Shop) Edit(ctx context.Context, id string, edit Edit) error {
	return s.withSale(ctx, id, func(h *handle) error {
		return h.change(ctx, func(settings *Settings) error { return edit.applyTo(settings, h.items) })
	})
}

func (e Edit) applyTo(s *Settings, items itemIndex) (err error) {
	if s.Stage == StageEnded {
		return ErrEnded
	}
	setLimit := func(limit *int64, to int64) {
		s.LimitLowered = s.LimitLowered || to > 0 && (*limit == 0 || to < *limit)
		*limit = to
	}
	if e.PerBuyer != nil {
		setLimit(&s.PerBuyer, *e.PerBuyer)
	}
	for item, limit := range e.ItemLimits {
		i, known := items.numbers[item]
		if !known {
			return fmt.Errorf("%w: %.140q", ErrUnknownItem, item)
		}
		setLimit(&s.Items[i].PerBuyer, limit)
	}
	s.Opens, s.Closes, s.Hold = *cmp.Or(e.Opens, &s.Opens), *cmp.Or(e.Closes, &s.Closes), *cmp.Or(e.Hold, &s.Hold)
	s.Spec, err = s.normalized()
	return err
}

// change edits the settings of a sale that is not being deleted, and returns once that is safe.
func (h *handle) change(ctx context.Context, edit func(*Settings) error) error {
	home, err := h.home().checkedSummary(ctx)
	switch {
	case err != nil:
		return err
	case home.stage == StageSealed || home.stage.gone():
		return errSealed
	}
	_, err = h.revise(ctx, home.settings, edit)
	return err
}

// revise replaces the settings seen by what edit makes of them. The home decides between
// changes that race, and the other segments are then given a copy.
func (h *handle) revise(ctx context.Context, seen Settings, edit func(*Settings) error) (Settings, error) {
	next := seen
	next.Items = slices.Clone(seen.Items)
	if err := edit(&next); err != nil {
		return seen, err
	}
	if next.encode() == seen.encode() {
		// It is a repeat, but the first call may not have got as far as making it safe.
		return seen, h.copySettings(ctx, h.segments, seen)
	}
	// A home that has gone back in time must not use a revision again that other segments have.
	next.Revision = max(seen.Revision+1, time.Now().UnixMilli())
	verdict, failure := h.home().setSettings(ctx, strconv.FormatInt(seen.Revision, 10), next)
	switch verdict {
	case "outdated":
		return seen, errAgain
	case "forbidden":
		return seen, ErrEnded
	case "set":
		h.learn(next)
		// A pause is to reach every segment although the database is down.
		return next, cmp.Or(h.copySettings(ctx, h.segments[1:], next), failure)
	default:
		return seen, failure
	}
}

// catchUpSettings finishes a change of the settings whose process may have died halfway.
// If instead the home has lost a change that others have, it has the sale loaded again.
func (h *handle) catchUpSettings(ctx context.Context, all summaries) error {
	var behind []*segment
	latest := all[0].settings.Revision
	for i, t := range all {
		if latest = max(latest, t.settings.Revision); t.settings.Revision < all[0].settings.Revision {
			behind = append(behind, h.segments[i])
		}
	}
	if h.database && latest > all[0].settings.Revision {
		// The home may only have been read just before the change.
		if home, err := h.home().checkedSummary(ctx); err != nil || home.settings.Revision < latest {
			return cmp.Or(err, errStale)
		}
	}
	return h.copySettings(ctx, behind, all[0].settings)
}

func (h *handle) copySettings(ctx context.Context, to []*segment, settings Settings) error {
	if settings.Stage.gone() {
		return nil // they stay sealed until they are removed
	}
	return each(to, func(_ int, g *segment) error {
		_, err := g.setSettings(ctx, "copy", settings)
		return err
	})
}

// setSettings returns the script's verdict even if that could not be made safe. It works on a
// server that has yet to be checked, since halting the sale is part of that check.
func (g *segment) setSettings(ctx context.Context, replaced string, s Settings) (string, error) {
	replicated := !g.awaitsDatabase()
	args := append([]any{replaced, s.Revision, string(s.Stage), s.encode()}, s.stateFields()...)
	result := g.send(ctx, replicated, settingsScript, args...)
	unacknowledged := result.Unacknowledged
	result.Unacknowledged = nil
	a, err := answerOf(result)
	if err != nil {
		return "", err
	}
	verdict, err := as[string](a.value)
	return verdict, cmp.Or(errors.Join(err, unacknowledged), g.awaitCommit(a, replicated).wait(ctx))
}
