package sale

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"
)

// loadPlan is what a sale is to be in Redis.
type loadPlan struct {
	settings Settings
	image    *image
	logs     []Position // where each segment's log starts
	claimed  time.Time  // when the database was given the new epoch, if it had an earlier one
}

// reconcile works out what the sale is, and returns once the database has all of that.
func (l *loading) reconcile(ctx context.Context, h *handle, isNew bool) (plan loadPlan, err error) {
	s := l.shop
	claim := Claim{StoredSale: StoredSale{Settings: *h.settings.Load()}, New: true, Logs: make([]Position, len(h.segments))}
	if h.database {
		claiming, cancel := context.WithTimeout(ctx, databaseWait)
		defer cancel()
		if claim, err = s.database().Claim(claiming, claim.Settings, s.policy.Prefix, l.epoch); errors.Is(err, ErrExists) {
			return plan, errAgain // the database has changed since the sale was chosen
		} else if err != nil {
			return plan, err
		}
	}
	plan = loadPlan{settings: claim.Settings, logs: claim.Logs}
	if !claim.New {
		plan.claimed = time.Now()
	}
	if isNew {
		plan.image, err = h.imageOf(contents{})
		return plan, err
	}

	var all contents
	if !claim.New {
		if all.orders, all.restocks, err = s.database().Load(ctx, claim.Info); err != nil {
			return plan, err
		}
	}
	inRedis, consistent, err := l.readConsistent(ctx, h, claim.Logs)
	if err != nil {
		return plan, err
	}
	merged := contents{orders: slices.Clone(all.orders), restocks: slices.Clone(all.restocks)}
	news := merged.merge(l.id, inRedis)
	plan.image, err = h.imageOf(merged)
	if err == nil && plan.image.free() < 0 && l.onlyStoredWasReported(claim) {
		// What Redis adds does not fit the stock, and nobody has been told yes for it.
		merged, news = all, nil
		plan.image, err = h.imageOf(merged)
	}
	if err != nil {
		return plan, err
	}
	l.loaded = int64(len(merged.orders))
	plan.settings = l.chooseSettings(ctx, claim, consistent, plan.image, len(news) > 0)
	if !h.database {
		return plan, nil
	}
	if plan.settings.encode() != claim.encode() {
		news = append(news, Event{Sale: l.id, Change: &plan.settings})
	}
	if err := l.saveReplaced(ctx, h); err != nil {
		return plan, err
	}
	plan.logs, err = l.commit(ctx, h, claim.Logs, news, plan.image)
	return plan, err
}

// onlyStoredWasReported reports whether every yes has waited for the database, which still has it.
func (l *loading) onlyStoredWasReported(claim Claim) bool {
	for i, last := range claim.Logs {
		if t := l.before[i]; t.whole() && (t.stored.Index < 0 || last.Index < t.stored.Index) {
			return false
		}
	}
	return !claim.New && !l.shop.trusting
}

// readConsistent reads the segments whose past includes all that the database has of them.
// Any other has gone back in time, so what it has done since rests on nothing, and no
// buyer was told yes for it.
func (l *loading) readConsistent(ctx context.Context, h *handle, stored []Position) (all contents, consistent []bool, err error) {
	consistent = make([]bool, len(h.segments))
	for i, g := range h.segments {
		t, last := l.before[i], stored[i]
		switch {
		case !t.whole() || t.settings.Incarnation != h.incarnation:
		// The database has never had this log, or has itself lost part of it.
		case t.stored.Index < 0 || last.Index == 0 || last.Index < t.stored.Index:
			consistent[i] = true
		case last.Index == t.stored.Index:
			consistent[i] = last.Mark == t.stored.Mark
		default:
			mark, err := textsOf(replyOf[[]any](g.send(ctx, false, scanScript, "marks", last.Index)))
			if err != nil {
				return all, nil, err
			}
			consistent[i] = slices.Equal(mark, []string{last.Mark})
		}
		if !consistent[i] {
			continue
		}
		c, err := g.readContents(ctx)
		if err != nil {
			return all, nil, err
		}
		for _, unreadable := range c.unreadable {
			l.shop.logger.ErrorContext(ctx, "sale: an order in Redis is left out", "sale", l.id, "error", unreadable)
		}
		all.orders, all.restocks = append(all.orders, c.orders...), append(all.restocks, c.restocks...)
	}
	return all, consistent, nil
}

// chooseSettings returns the settings to go on with. The sale is halted unless its orders are all known.
func (l *loading) chooseSettings(ctx context.Context, claim Claim, consistent []bool, image *image, hasNews bool) Settings {
	settings := claim.Settings
	if home := l.before[0].settings; consistent[0] && home.Revision >= settings.Revision {
		settings = home
	}
	before := settings
	settings.moveTo(cmp.Or(settings.unsealedStage(), StageHalted)) // a deletion that was under way starts again
	settings.Original = cmp.Or(settings.Original, settings.fingerprint())

	var haltCause string
	switch {
	case (claim.New || claim.Stage == "") && slices.Contains(consistent, false) && !l.neverOpened():
		haltCause = "Redis has lost orders that the database may never have had"
	case l.restartedWithoutDatabase(ctx):
		haltCause = "Redis restarted before the sale had a database"
	case image.taken() < claim.Taken && !hasNews:
		haltCause = "the database counts more units than its orders take, so some of its rows are missing"
	case image.free() < 0:
		haltCause = "its orders take more units than it has"
	}
	if haltCause != "" && settings.Stage != StageEnded && !settings.Stage.gone() {
		settings.Stage = StageHalted
		l.shop.logger.ErrorContext(ctx, "sale: halted; check the orders, then resume it", "sale", l.id, "because", haltCause)
	}
	if settings.encode() != before.encode() {
		settings.Revision++
	}
	return settings
}

func (l *loading) restartedWithoutDatabase(ctx context.Context) bool {
	for i, t := range l.before {
		unchecked := t.stored.Index < 0 && t.server != "" && t.presentServer != "" && t.server != t.presentServer
		if unchecked && t.settings.Incarnation == l.before[0].settings.Incarnation &&
			l.shop.mayHaveLostWrites(ctx, l.shop.segment(l.id, i, ""), t.server) {
			return true
		}
	}
	return false
}

// commit stores the news, and starts each log afresh beyond where either side had it.
func (l *loading) commit(ctx context.Context, h *handle, stored []Position, news []Event, image *image) ([]Position, error) {
	// Orders from before the sale had its database can exceed the total, which the database forbids.
	commit := &Commit{Sale: h.info(), Epoch: l.epoch, Changes: news, Total: image.total, Taken: min(image.taken(), image.total), Recounted: true}
	logs := make([]Position, len(stored))
	for i, from := range stored {
		logs[i] = Position{max(from.Index, l.before[i].head.Index) + 1, l.epoch}
		commit.Logs = append(commit.Logs, LogRange{i, from, logs[i]})
	}
	result, err := l.shop.database().Store(ctx, commit)
	if err == nil && !result.Stored {
		err = ErrRecovering // another process has claimed the sale since
	}
	image.refused = refusedOrders(commit, result.Refused)
	return logs, err
}

// saveReplaced stores the orders of another sale that Redis has under the id. A shop without
// a database created it after Redis had lost the real one, and told its buyers yes.
func (l *loading) saveReplaced(ctx context.Context, h *handle) error {
	home := l.before[0]
	if !home.whole() || home.settings.Incarnation == h.incarnation || home.stored.Index >= 0 {
		return nil
	}
	other := l.shop.newHandle(home.settings, l.epoch, false)
	inRedis, _, err := l.readConsistent(ctx, other, make([]Position, len(other.segments)))
	if err != nil || len(inRedis.orders) == 0 {
		return err
	}
	image, err := other.imageOf(inRedis)
	if err != nil {
		return err
	}
	settings := home.settings
	settings.moveTo(StageDiscarded)
	changes := append(new(contents).merge(l.id, inRedis), Event{Sale: l.id, Change: &settings})
	l.shop.logger.ErrorContext(ctx, "sale: a sale was created without the database in the place of one that Redis had lost; "+
		"its orders are kept in the database, for you to settle", "sale", l.id, "incarnation", other.incarnation, "orders", len(inRedis.orders))
	_, err = l.shop.database().Store(ctx, &Commit{
		Sale: other.info(), Changes: changes, Total: image.total, Taken: min(image.taken(), image.total), Recounted: true,
	})
	return err
}
