package sqlorders

import (
	"context"
	"database/sql"
	"errors"
	"time"

	"github.com/holdfast-lock/holdfast/internal/sqldialect"
	"github.com/holdfast-lock/holdfast/sale"
	"github.com/holdfast-lock/holdfast/store"
)

// recordTimeout frees a worker whose connection has gone silent.
const recordTimeout = 30 * time.Second

// postgresSettings last for the transaction. A worker that freezes loses its lock
// on the sale, and ids are looked up by index although a young table's statistics
// say that it is empty.
const postgresSettings = "SELECT set_config('idle_in_transaction_session_timeout', '10s', true), " +
	"set_config('enable_seqscan', 'off', true), set_config('jit', 'off', true)"

// Record is the [sale.Handler] that the workers run. It stores a batch in one
// transaction, and rejects each order that the database will not take.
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

// withSaleLocked runs f in a transaction, and saves the guard as f leaves it.
func (s *Store) withSaleLocked(ctx context.Context, info sale.Info, f func(tables, *saleRow) error) error {
	dialect, err := s.prepare(ctx)
	if err != nil {
		return err
	}
	transaction := func(tx *sql.Tx) error {
		t := tables{tx, dialect}
		if dialect == sqldialect.Postgres {
			if err := t.exec(ctx, postgresSettings); err != nil {
				return err
			}
		}
		guard, err := t.lockSale(ctx, info)
		if err == nil {
			err = f(t, &guard)
		}
		if err == nil {
			err = t.saveGuard(ctx, guard)
		}
		return err
	}
	return s.checkTables(sqldialect.RetryConflicts(ctx, func() error {
		return sqldialect.Transact(ctx, s.db, &sql.TxOptions{Isolation: dialect.ReadCommitted()}, transaction)
	}))
}

// checkTables returns err, and has the tables made again if it says that one is missing.
func (s *Store) checkTables(err error) error {
	if sqldialect.NoTable(err) {
		s.dialect.Store(0) // the database may have been replaced by an empty one
	}
	return err
}
