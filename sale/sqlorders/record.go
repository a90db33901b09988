package sqlorders

import (
	"context"
	"errors"
	"time"

	"github.com/holdfast-lock/holdfast/sale"
	"github.com/holdfast-lock/holdfast/store"
)

// recordTimeout frees a worker whose connection has gone silent.
const recordTimeout = 30 * time.Second

// Record is the [sale.Handler] that the workers run. It stores a batch in one
// transaction, and rejects each order that the database will not take. Make the
// Store the guard of the shop that feeds it, or the sale's deletion will pass for a loss.
func (s *Store) Record(ctx context.Context, batch *sale.Batch) error {
	ctx, cancel := context.WithTimeout(ctx, recordTimeout)
	defer cancel()
	rejections, err := s.record(ctx, batch)
	if err == nil {
		for i, cause := range rejections {
			batch.Reject(i, cause)
		}
		return nil
	}
	if err = classify(err); errors.Is(err, sale.ErrUnavailable) || len(batch.Orders) == 0 {
		return err
	}
	// The orders are to blame only if the database takes the batch without them.
	if _, failure := s.record(ctx, &sale.Batch{Sale: batch.Sale, Restocks: batch.Restocks}); failure != nil {
		return store.Unavailable(err)
	}
	if len(batch.Orders) > 1 {
		return err // Consume halves the batch
	}
	batch.Reject(0, err)
	return nil
}

func (s *Store) record(ctx context.Context, batch *sale.Batch) (rejections map[int]error, err error) {
	err = s.withSaleLocked(ctx, batch.Sale, func(t tables, guard *saleRow) (err error) {
		if len(batch.Restocks) > 0 {
			if guard.total, err = t.restock(ctx, batch.Sale, batch.Restocks); err != nil {
				return err
			}
		}
		if len(batch.Orders) == 0 {
			// Writing no rows still shows whether the table is there and may be written.
			return t.exec(ctx, insertOrders+"SELECT id, sale, buyer, quantity, state, meta, created_at, updated_at, expires_at "+
				"FROM holdfast_orders WHERE 1 = 0")
		}
		stored, err := t.stored(ctx, batch.Orders)
		if err != nil {
			return err
		}
		p := newPlan(*guard, stored, batch.Orders)
		guard.taken, rejections = p.taken, p.rejections
		if err := t.update(ctx, p.updates); err != nil {
			return err
		}
		return t.insert(ctx, p.inserts, "")
	})
	return rejections, err
}
