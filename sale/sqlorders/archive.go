package sqlorders

import (
	"context"
	"database/sql"
	"slices"

	"github.com/holdfast-lock/holdfast/sale"
)

// Admit makes the Store a [sale.Archive]. A shop calls it.
func (s *Store) Admit(ctx context.Context, info sale.Info) (lost string, err error) {
	err = s.withSaleLocked(ctx, info, func(t tables, _ *saleRow) error {
		standing, err := t.standing(ctx, info.ID)
		if i := slices.IndexFunc(standing, func(incarnation string) bool { return incarnation != info.Incarnation }); i >= 0 {
			lost = standing[i]
		}
		return err
	})
	return lost, classify(err)
}

// Retire makes the Store a [sale.Archive]. A shop calls it.
func (s *Store) Retire(ctx context.Context, id, incarnation string) error {
	dialect, err := s.prepare(ctx)
	if err == nil {
		err = tables{s.db, dialect}.retire(ctx, id, incarnation)
	}
	return classify(s.checkTables(err))
}

// standing returns the incarnations of a sale that were never deleted, the oldest first.
func (t tables) standing(ctx context.Context, id string) ([]string, error) {
	scan := func(row *sql.Rows) (incarnation string, err error) {
		err = row.Scan(&incarnation)
		return incarnation, err
	}
	return collect(rows(ctx, t, scan, "SELECT incarnation FROM holdfast_sales WHERE sale = ? AND incarnation NOT IN "+
		"(SELECT incarnation FROM holdfast_deletions WHERE sale = ?) ORDER BY created_at", id, id))
}

// retire uses a table of its own, so that a worker or an Admit that comes late cannot undo it.
func (t tables) retire(ctx context.Context, id, incarnation string) error {
	return t.exec(ctx, "INSERT INTO holdfast_deletions (sale, incarnation) VALUES (?, ?)"+t.dialect.KeepExisting("sale"), id, incarnation)
}

// reinstate makes info the only standing sale with its id.
func (t tables) reinstate(ctx context.Context, info sale.Info) error {
	if err := t.exec(ctx, "DELETE FROM holdfast_deletions"+whereSale, info.ID, info.Incarnation); err != nil {
		return err
	}
	standing, err := t.standing(ctx, info.ID)
	for _, other := range standing {
		if err == nil && other != info.Incarnation {
			err = t.retire(ctx, info.ID, other)
		}
	}
	return err
}
