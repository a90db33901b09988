package sqlorders

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/holdfast-lock/holdfast/sale"
)

// Rebuilt is the result of [Store.Rebuild].
type Rebuilt struct {
	sale.Status
	// Caveats says, in sentences for the operator, what to know before selling on.
	Caveats []string
}

// Rebuild brings a deleted sale back, paused. An empty incarnation means the one that was
// deleted last. A sale that was not deleted needs no rebuilding, since a shop loads it
// by itself: Rebuild then only waits for that. It makes the Store the shop's database.
func (s *Store) Rebuild(ctx context.Context, shop *sale.Shop, id, incarnation string) (rebuilt Rebuilt, err error) {
	shop.Guard(s)
	// This has a sale that is only in Redis stored, and the remains of a deleted one removed.
	if _, err := awaitStatus(ctx, shop, id, recovering); err != nil && sale.Reason(err) != "unknown_sale" {
		return rebuilt, err
	}
	err = s.transact(ctx, id, func(t tables) (err error) {
		rebuilt.Caveats, err = t.undelete(ctx, id, incarnation)
		return err
	})
	if err != nil {
		return Rebuilt{}, err
	}
	if rebuilt.Status, err = awaitStatus(ctx, shop, id, recovering); rebuilt.Phase == sale.Halted {
		rebuilt.Caveats = append(rebuilt.Caveats, "The sale is halted, because the database may not have all its orders. "+
			"Check your latest payments against them before you resume it.")
	}
	return rebuilt, err
}

func (t tables) undelete(ctx context.Context, id, incarnation string) (caveats []string, err error) {
	if err := t.lockLog(ctx, id, 0); err != nil {
		return nil, err
	}
	rows, err := t.sales(ctx, id)
	if err != nil {
		return nil, err
	}
	if i := slices.IndexFunc(rows, func(row saleRow) bool { return row.deletion == 0 }); i >= 0 {
		if cmp.Or(incarnation, rows[i].Incarnation) != rows[i].Incarnation {
			return nil, fmt.Errorf("%w as the incarnation %s; to replace that, delete it first", sale.ErrExists, rows[i].Incarnation)
		}
		return nil, nil
	}
	rows = slices.DeleteFunc(rows, func(row saleRow) bool {
		return row.Segments == 0 || incarnation != "" && row.Incarnation != incarnation
	})
	if len(rows) == 0 {
		return nil, fmt.Errorf("%w in the database: %q %s", sale.ErrUnknownSale, id, incarnation)
	}
	settings := slices.MaxFunc(rows, func(a, b saleRow) int { return cmp.Compare(a.deletion, b.deletion) }).Settings
	settings.Stage, settings.Unsealed, settings.Revision = sale.StagePaused, "", settings.Revision+1
	if err := t.exec(ctx, "DELETE FROM {schema}holdfast_deletions"+whereSale, id, settings.Incarnation); err != nil {
		return nil, err
	}
	c := &sale.Commit{Sale: settings.Info, Changes: []sale.Event{{Change: &settings}}}
	return []string{"The sale had been deleted. It is back, and paused."}, t.commit(ctx, c, func() error { return nil })
}

// Repair stores the orders that Redis has and the tables have lost, and recounts the
// sale's row. Where the two disagree about an order, its later state wins. The sale stands
// still meanwhile. Repair makes the Store the shop's database.
func (s *Store) Repair(ctx context.Context, shop *sale.Shop, id string) error {
	shop.Guard(s)
	return shop.Resend(ctx, id, Group)
}

// Purge deletes for good the rows and events of every sale that has had this id, and keeps
// only the fact that each was deleted. A shop that finds one of them in Redis removes it.
func (s *Store) Purge(ctx context.Context, id string) error {
	return s.transact(ctx, id, func(t tables) error {
		// Without its log's row, a batch that comes late is not stored.
		if err := t.exec(ctx, "DELETE FROM {schema}holdfast_logs WHERE sale = ?", id); err != nil {
			return err
		}
		rows, err := t.sales(ctx, id)
		for _, row := range rows {
			if err == nil {
				err = t.recordDeletion(ctx, row.Info)
			}
			for _, table := range []string{"holdfast_orders", "holdfast_parked_orders"} {
				if err == nil {
					err = t.exec(ctx, "DELETE FROM {schema}"+table+inSale, idRange(row.Info)...)
				}
			}
		}
		for _, table := range []string{"holdfast_restocks", "holdfast_events", "holdfast_sales"} {
			if err == nil {
				err = t.exec(ctx, "DELETE FROM {schema}"+table+" WHERE sale = ?", id)
			}
		}
		return err
	})
}
