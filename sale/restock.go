package sale

import (
	"cmp"
	"context"
	"fmt"
)

// Restock is stock that is added to a sale, or taken away from it.
type Restock struct {
	// Key makes the change safe to repeat.
	Key string
	// Units is negative to take unsold stock away.
	Units int64
	// Item says whose stock changes, in a sale that has items.
	Item string
}

// Restock adds units to a sale without items. See [Shop.AdjustStock].
func (s *Shop) Restock(ctx context.Context, id string, units int64, key string) error {
	if err := checkRange("the units to add", units, 1, MaxUnits); err != nil {
		return err
	}
	return s.AdjustStock(ctx, id, Restock{Key: key, Units: units})
}

// AdjustStock adds units or takes them away, once for each key. The same key with another
// change is [ErrKeyReused]. Only free units can be taken away: more is [ErrNotEnough].
func (s *Shop) AdjustStock(ctx context.Context, id string, change Restock) error {
	if change.Units == 0 {
		return invalid("the units to add or take away are 0")
	}
	if err := cmp.Or(checkRange("the units", change.Units, -MaxUnits, MaxUnits), checkName("the key", change.Key, MaxKeyLength)); err != nil {
		return err
	}
	return s.withSale(ctx, id, func(h *handle) error { return h.adjustStock(ctx, change) })
}

func (h *handle) adjustStock(ctx context.Context, change Restock) error {
	defer h.shortage.Store(nil)
	field, record := restockFieldPrefix+change.Key, h.items.restockRecord(change)
	var applied string
	enough, err := h.gatherUnits(ctx, h.home(), -change.Units, func() (short bool, err error) {
		home, err := h.home().checkedSummary(ctx)
		if err != nil {
			return false, err
		}
		// The items are known to be those of the present sale only now.
		if err := h.items.check(change.Item); err != nil {
			return false, err
		}
		applied, err = runUnderLease[string](ctx, h.home(), restockScript, field, record, int64(MaxUnits), home.refusedRestocks)
		if applied == "again" {
			err = errAgain
		}
		return applied == "short", err
	})
	switch {
	case err != nil:
		return err
	case !enough:
		return fmt.Errorf("%w: fewer than %d are free to take away", ErrNotEnough, -change.Units)
	case applied == "large":
		return invalid("the total would be above %d", int64(MaxUnits))
	case applied != record:
		earlier, _ := h.items.decodeRestock(field, applied)
		return fmt.Errorf("%w: it was for %d units %s", ErrKeyReused, earlier.Units, cmp.Or(earlier.Item, "of the sale"))
	}
	return nil
}
