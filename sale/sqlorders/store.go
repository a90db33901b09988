// Package sqlorders keeps a shop's sales and orders in PostgreSQL, MySQL, MariaDB or
// SQLite, and audits them against Redis. It imports no driver. Give a [Store] to
// [sale.Shop.Guard].
//
// A commit is one transaction, which begins by moving its segment's log on from the entry
// that it follows, and fails if the log is anywhere else. The sale's row counts the units
// that its orders take, and a constraint keeps that within the total.
package sqlorders

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"time"

	"github.com/holdfast-lock/holdfast/internal/sql/saletables"
	"github.com/holdfast-lock/holdfast/internal/sql/sqldialect"
	"github.com/holdfast-lock/holdfast/sale"
	"github.com/holdfast-lock/holdfast/store"
)

// Group is the name under which [sale.Status] shows what the database lacks.
const Group = sale.DatabaseGroup

// Store is the tables in one database. It is safe for concurrent use.
type Store struct {
	schema   string
	refusal  error // of a bad option
	database *sqldialect.Database
	limits   *limits
}

var _ sale.Archive = (*Store)(nil)

// Option configures a [Store]. A bad one makes every call fail with the reason.
type Option func(*Store) error

// Schema names the PostgreSQL schema, or the MySQL database, of the tables. By default
// they are used in whichever schema has them, whatever the search_path.
func Schema(name string) Option {
	return func(s *Store) error {
		s.schema = name
		return sqldialect.CheckSchemaName(name)
	}
}

// New returns a Store on db. It does no I/O, and creates or upgrades its tables on first use.
func New(db *sql.DB, options ...Option) *Store {
	s := &Store{limits: newLimits()}
	for _, option := range options {
		if option == nil {
			s.refusal = store.Invalid("an option is nil")
		} else if err := option(s); err != nil {
			s.refusal = err
		}
	}
	s.database = sqldialect.NewDatabase(db, saletables.Schema, s.schema)
	return s
}

// Prepare creates or upgrades the tables now.
func (s *Store) Prepare(ctx context.Context) error { return s.Ping(ctx) }

// Ping returns nil if the tables can be read.
func (s *Store) Ping(ctx context.Context) error {
	return s.use(ctx, func(t tables) error { return t.exec(ctx, "SELECT 1 FROM {schema}holdfast_logs WHERE 1 = 0") })
}

// Work makes the Store the shop's database, and runs [sale.Shop.Work] until ctx ends. It
// then returns nil. With zero workers it returns at once; more than one add nothing.
func (s *Store) Work(ctx context.Context, shop *sale.Shop, workers int, options ...sale.ConsumeOption) error {
	if workers < 0 {
		return fmt.Errorf("%w: the number of workers is negative", sale.ErrInvalid)
	}
	if shop.Guard(s); workers == 0 {
		return nil
	}
	if err := shop.Work(ctx, options...); ctx.Err() == nil {
		return err
	}
	return nil
}

// AwaitStored returns once the database has every change to these sales, or to
// all sales if none is named.
func AwaitStored(ctx context.Context, shop *sale.Shop, ids ...string) (err error) {
	if len(ids) == 0 {
		if ids, err = shop.Sales(ctx); err != nil {
			return err
		}
	}
	for _, id := range ids {
		if _, err := awaitStatus(ctx, shop, id, lagging); err != nil && !errors.Is(err, sale.ErrUnknownSale) {
			return err
		}
	}
	return nil
}

// awaitStatus returns the first status of the sale that is not pending.
func awaitStatus(ctx context.Context, shop *sale.Shop, id string, pending func(sale.Status) bool) (sale.Status, error) {
	for {
		status, err := shop.Status(ctx, id)
		if err != nil || !pending(status) {
			return status, err
		}
		select {
		case <-ctx.Done():
			return status, ctx.Err()
		case <-time.After(20 * time.Millisecond):
		}
	}
}

func recovering(status sale.Status) bool { return status.Phase == sale.Recovering }

// lagging reports whether Redis has changes that the database lacks.
func lagging(status sale.Status) bool {
	return recovering(status) || status.Groups[Group] > 0 ||
		!status.Database && (status.Orders > 0 || status.Total != status.Stock)
}

// classify makes an outage match [sale.ErrUnavailable]. It leaves a refusal as it is.
func classify(err error) error {
	switch {
	case err == nil || errors.Is(err, context.Canceled) || sale.Reason(err) != "error" && sale.Reason(err) != "unavailable":
		return err
	case sqldialect.Transient(err) || errors.Is(err, context.DeadlineExceeded):
		return store.Unavailable(fmt.Errorf("database: %w", err))
	default:
		return fmt.Errorf("database: %w", err)
	}
}
