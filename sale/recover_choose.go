package sale

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/holdfast-lock/holdfast/store"
)

// errOtherDatabase keeps a process with a mistyped address from splitting a sale's orders between two databases.
var errOtherDatabase = store.Unavailable(errors.New("sale: the sale has a database, but this one has never had it; " +
	"check the address, or if this one replaces it, repair the sale"))

// choose returns the sale that has the id: the database's, or else Redis's, or else a new one.
func (l *loading) choose(ctx context.Context, c *creation) (target Settings, isNew bool, err error) {
	s, home := l.shop, l.before[0]
	if home.database && !s.hasDatabase() {
		s.recovering.Store(l.id, nil)
		return target, false, errNeedsWorker
	}
	stored, err := s.findStored(ctx, l.id)
	if err != nil {
		return target, false, err
	}
	inRedis := home.settings.Incarnation
	known := slices.ContainsFunc(stored, func(sale StoredSale) bool { return sale.Incarnation == inRedis })
	switch live := firstLive(stored); {
	case home.stored.Index >= 0 && !known && !l.repair:
		return target, false, errOtherDatabase
	case live != nil && cmp.Or(live.Prefix, s.policy.Prefix) == s.policy.Prefix:
		return live.Settings, false, nil
	case live != nil && (c != nil || inRedis != ""):
		return target, false, fmt.Errorf("%w in the database, under the Redis prefix %q", ErrExists, live.Prefix)
	case inRedis != "":
		if was := home.stageBeforeLoading(); known || was.gone() || was == "deleting" { // the last is of format 1
			return target, false, unknownSale(l.id)
		}
		return home.settings, false, nil
	case home.keys > 0 && home.stage != stageLoading:
		return target, false, ErrDamaged
	case c == nil:
		return target, false, unknownSale(l.id)
	}
	target, err = c.settings(home.now, stored)
	return target, true, err
}

// findStored returns the sales that have had an id, if the shop has a database.
func (s *Shop) findStored(ctx context.Context, id string) ([]StoredSale, error) {
	if !s.hasDatabase() {
		return nil, nil
	}
	ctx, cancel := context.WithTimeout(ctx, databaseWait)
	defer cancel()
	stored, err := s.database().Find(ctx, id)
	for i := range stored {
		if err == nil && stored[i].Stage == "" {
			err = s.takeOverDeletion(ctx, &stored[i].Settings)
		}
	}
	return stored, err
}

// takeOverDeletion tells the database of a deletion that was made in format 1 without it.
func (s *Shop) takeOverDeletion(ctx context.Context, sale *Settings) error {
	if deleted, err := replyOf[int64](s.onSet(ctx, deletionsKey, "SISMEMBER", member(sale.Info))); deleted == 0 {
		return err
	}
	sale.Stage = StageDiscarded
	if _, err := s.database().Store(ctx, &Commit{Sale: sale.Info, Changes: []Event{{Sale: sale.ID, Change: sale}}}); err != nil {
		return err
	}
	_, err := replyOf[int64](s.onSet(ctx, deletionsKey, "SREM", member(sale.Info)))
	return err
}

func firstLive(stored []StoredSale) *StoredSale {
	if i := slices.IndexFunc(stored, func(sale StoredSale) bool { return !sale.Stage.gone() }); i >= 0 {
		return &stored[i]
	}
	return nil
}

// neverOpened reports whether the sale's creation is all that was cut short.
func (l *loading) neverOpened() bool {
	was := l.before[0].stageBeforeLoading()
	return was == stageAbsent && l.before[0].settings.Incarnation != "" || was == "creating" // of format 1
}

// checkWhole makes sure, where there is no database, that loading would lose nothing and
// would not fill a lost segment with stock again.
func (l *loading) checkWhole(target Settings, isNew bool) error {
	home := l.before[0]
	for _, t := range l.before {
		ours := t.settings.Incarnation == target.Incarnation
		switch {
		case (isNew || l.neverOpened()) && (t.keys == 0 || ours):
		case isNew:
			return fmt.Errorf("%w: segments of an earlier sale with this id remain", ErrDamaged)
		case !ours || !t.whole() || home.stageBeforeLoading() == "restoring" || home.format == "2" && home.stage != stageLoading:
			return ErrDamaged
		}
	}
	return nil
}
