package sqlorders

import (
	"context"
	"fmt"
	"slices"

	"github.com/holdfast-lock/holdfast/sale"
)

// Rebuilt is the result of [Store.Rebuild].
type Rebuilt struct {
	sale.Restored
	// Caveats says, in sentences for the operator, what SQL cannot know.
	Caveats []string
}

// Rebuild restores a sale that Redis has lost, and leaves it paused. An empty
// incarnation means the first sale with this id that was never deleted, or else the
// one that was deleted last. The others count as deleted from then on. Like Work, it
// makes the Store the shop's guard. See [sale.Shop.Restore].
func (s *Store) Rebuild(ctx context.Context, shop *sale.Shop, id, incarnation string) (Rebuilt, error) {
	t, incarnations, err := s.incarnations(ctx, id)
	if err != nil {
		return Rebuilt{}, classify(err)
	}
	if incarnation == "" && len(incarnations) > 0 {
		if incarnation, err = t.lastInUse(ctx, id); err != nil {
			return Rebuilt{}, classify(err)
		}
	}
	chosen := slices.IndexFunc(incarnations, func(row saleRow) bool { return row.Incarnation == incarnation })
	if chosen < 0 {
		return Rebuilt{}, fmt.Errorf("%w in the database: %q %s", sale.ErrUnknownSale, id, incarnation)
	}
	snapshot := sale.Snapshot{Info: incarnations[chosen].Info}
	if snapshot.Restocks, err = t.restocks(ctx, snapshot.Info); err != nil {
		return Rebuilt{}, classify(err)
	}
	var latest sale.Order
	var held int64
	snapshot.Orders = func(yield func(sale.Order, error) bool) {
		for order, err := range t.ordersOf(ctx, snapshot.Info) {
			if order.Updated.After(latest.Updated) {
				latest = order
			}
			if order.State == sale.Held {
				held++
			}
			if !yield(order, classify(err)) {
				return
			}
		}
	}
	shop.Guard(s)
	restored, err := shop.Restore(ctx, snapshot)
	if err != nil {
		return Rebuilt{}, err
	}
	rebuilt := Rebuilt{Restored: restored}
	rebuilt.explain(latest, held, slices.Delete(incarnations, chosen, chosen+1))
	return rebuilt, nil
}

func (r *Rebuilt) explain(latest sale.Order, held int64, others []saleRow) {
	add := func(format string, args ...any) { r.Caveats = append(r.Caveats, fmt.Sprintf(format, args...)) }
	const layout = "2006-01-02T15:04:05.000Z07:00"
	add("SQL cannot know of purchases, confirmations, cancellations, refunds or restocks that no worker had stored. " +
		"The units of such purchases are free again.")
	if latest.ID != "" {
		add("The latest change that SQL has was at %s. Check your payments from shortly before then.", latest.Updated.Format(layout))
	}
	if held > 0 {
		add("SQL had %d orders held. Some may have been paid for; those past their time have now expired.", held)
	}
	if r.Excess > 0 {
		add("The orders take %d units more than the known stock, because a return or a restock was lost. "+
			"The sale cannot be resumed until that is repeated or as many units return.", r.Excess)
	}
	for _, other := range others {
		if other.taken > 0 {
			add("The incarnation %s, created %s with %d units taken, was left out.", other.Incarnation, other.Created.Format(layout), other.taken)
		}
	}
	add("SQL does not record whether the sale was paused or ended. It is now %s.", r.Phase)
}

// Repair has the workers store every order of a sale again, after SQL has lost
// rows. It never changes a row that contradicts Redis. Like Work, it makes the Store
// the shop's guard.
func (s *Store) Repair(ctx context.Context, shop *sale.Shop, id string) error {
	shop.Guard(s)
	status, err := shop.Status(ctx, id)
	if err != nil {
		return err
	}
	err = s.withSaleLocked(ctx, status.Info, func(t tables, guard *saleRow) (err error) {
		guard.taken = 0
		for order, err := range t.ordersOf(ctx, status.Info) {
			if err != nil {
				return err
			}
			guard.taken += units(order)
		}
		return nil
	})
	if err != nil {
		return classify(err)
	}
	return shop.Resend(ctx, id, Group)
}

// Purge deletes for good the rows of every sale that has had this id, and keeps only
// the fact that each was deleted. So it also gives up a sale that Redis has lost.
// Delete the sale from Redis first.
func (s *Store) Purge(ctx context.Context, id string) error {
	t, incarnations, err := s.incarnations(ctx, id)
	for _, row := range incarnations {
		if err == nil {
			err = t.purge(ctx, row.Info)
		}
	}
	return classify(err)
}
