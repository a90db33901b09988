package sqlorders

import (
	"cmp"
	"context"
	"database/sql"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/holdfast-lock/holdfast/sale"
)

const whereSale = " WHERE sale = ? AND incarnation = ?"

// saleRow is a sale and the most units that its orders may take.
type saleRow struct {
	sale.StoredSale
	total    int64
	deletion int64 // counts the id's deletions from 1, and is 0 for a sale that has not been deleted
}

// Sales makes the Store a [sale.Archive]. A shop calls it.
func (s *Store) Sales(ctx context.Context, prefix string) (ids []string, err error) {
	err = s.use(ctx, func(t tables) (err error) {
		ids, err = query(ctx, t, scanValue[string], "SELECT s.sale"+salesAndDeletions+" WHERE s.prefix = ? AND d.ordinal IS NULL", prefix)
		return err
	})
	return ids, err
}

// Find makes the Store a [sale.Archive]. A shop calls it.
func (s *Store) Find(ctx context.Context, id string) ([]sale.StoredSale, error) {
	rows, err := s.saleRows(ctx, id)
	found := make([]sale.StoredSale, len(rows))
	for i, row := range rows {
		found[i] = row.StoredSale
	}
	return found, err
}

func (s *Store) saleRows(ctx context.Context, id string) (rows []saleRow, err error) {
	err = s.use(ctx, func(t tables) (err error) {
		rows, err = t.sales(ctx, id)
		return err
	})
	return rows, err
}

const salesAndDeletions = " FROM {schema}holdfast_sales s LEFT JOIN {schema}holdfast_deletions d ON d.sale = s.sale AND d.incarnation = s.incarnation"

// sales returns the sales that have had an id, the oldest first. One that was purged has no segments.
func (t tables) sales(ctx context.Context, id string) ([]saleRow, error) {
	scan := func(row *sql.Rows, s *saleRow) error {
		var opens, closes, created millis
		var settings string
		err := row.Scan(&s.ID, &s.Incarnation, &s.Stock, &s.PerBuyer, &s.Segments, &s.Hold, &s.total, &s.Taken,
			&s.Prefix, &settings, &s.deletion, &opens, &closes, &created)
		if err != nil {
			return err
		}
		s.Hold *= time.Millisecond
		s.Opens, s.Closes, s.Created = opens.time(), closes.time(), created.time()
		err = parseJSON(settings, &s.Settings) // a row of version 1 has only the columns
		if s.deletion > 0 && s.Stage != sale.StageDeleted {
			s.Stage = sale.StageDiscarded
		}
		return err
	}
	rows, err := query(ctx, t, scan, "SELECT s.sale, s.incarnation, stock, per_buyer, segments, hold_ms, total, taken, "+
		"COALESCE(prefix, ''), COALESCE(settings, ''), COALESCE(ordinal, 0)"+t.timeColumns("opens_at", "closes_at", "created_at")+
		salesAndDeletions+" WHERE s.sale = ? UNION ALL "+
		"SELECT sale, incarnation, 0, 0, 0, 0, 0, 0, '', '', ordinal, 0, 0, 0 FROM {schema}holdfast_deletions d WHERE sale = ? AND NOT EXISTS "+
		"(SELECT 1 FROM {schema}holdfast_sales s WHERE s.sale = d.sale AND s.incarnation = d.incarnation)", id, id)
	slices.SortFunc(rows, func(a, b saleRow) int {
		return cmp.Or(a.Created.Compare(b.Created), cmp.Compare(a.deletion, b.deletion))
	})
	return rows, err
}

// Claim makes the Store a [sale.Archive]. A shop calls it.
func (s *Store) Claim(ctx context.Context, settings sale.Settings, prefix, epoch string) (claim sale.Claim, err error) {
	err = s.transact(ctx, settings.ID, func(t tables) (err error) {
		// A commit that is under way would change the sale's counts after they were read, so the
		// logs are claimed first. An id has one set of them, which also decides between sales that race for it.
		logs, err := t.claimLogs(ctx, settings.Info, epoch)
		if err != nil {
			return err
		}
		claim, err = t.findOrInsertSale(ctx, settings, prefix)
		claim.Logs = logs
		return err
	})
	return claim, err
}

func (t tables) findOrInsertSale(ctx context.Context, settings sale.Settings, prefix string) (sale.Claim, error) {
	rows, err := t.sales(ctx, settings.ID)
	if err != nil {
		return sale.Claim{}, err
	}
	known := slices.IndexFunc(rows, func(row saleRow) bool { return row.Incarnation == settings.Incarnation })
	live := slices.IndexFunc(rows, func(row saleRow) bool { return row.deletion == 0 })
	if known != live {
		return sale.Claim{}, fmt.Errorf("%w: the database has another sale %q, or has it as deleted", sale.ErrExists, settings.ID)
	}
	if known < 0 {
		claim := sale.Claim{StoredSale: sale.StoredSale{Settings: settings, Prefix: prefix}, New: true}
		if err := t.insertSale(ctx, &settings, prefix); err != nil {
			return claim, err
		}
		return claim, t.appendToFeed(ctx, settings.Info, []sale.Event{{Change: &settings}})
	}
	// Version 1 recorded no deletion for a sale that it had barred from replacing a lost one.
	for _, other := range rows[known+1:] {
		if err == nil && other.deletion == 0 {
			err = t.recordDeletion(ctx, other.Info)
		}
	}
	if err == nil && rows[known].Prefix != prefix {
		err = t.exec(ctx, "UPDATE {schema}holdfast_sales SET prefix = ?"+whereSale, prefix, settings.ID, settings.Incarnation)
	}
	return sale.Claim{StoredSale: rows[known].StoredSale}, err
}

// insertSale leaves a row that exists as it is.
func (t tables) insertSale(ctx context.Context, s *sale.Settings, prefix string) error {
	return t.exec(ctx, "INSERT INTO {schema}holdfast_sales (sale, incarnation, stock, segments, created_at, total, taken, prefix, "+
		"per_buyer, hold_ms, opens_at, closes_at, stage, settings) VALUES (?, ?, ?, ?, ?, ?, 0, ?, ?, ?, ?, ?, ?, ?)"+t.KeepExisting("sale"),
		append([]any{s.ID, s.Incarnation, s.Stock, s.Segments, t.timeValue(s.Created), s.Stock, prefix}, t.settingsValues(s)...)...)
}

// settingsValues has the settings whole, and in columns for those who query the table.
func (t tables) settingsValues(s *sale.Settings) []any {
	text, _ := json.Marshal(s) // of plain fields and checked times
	return []any{s.PerBuyer, s.Hold.Milliseconds(), t.timeValue(s.Opens), t.timeValue(s.Closes), string(s.Stage), string(text)}
}

func (t tables) saveSettings(ctx context.Context, s *sale.Settings) error {
	err := t.exec(ctx, "UPDATE {schema}holdfast_sales SET per_buyer = ?, hold_ms = ?, opens_at = ?, closes_at = ?, stage = ?, settings = ?"+
		whereSale, append(t.settingsValues(s), s.ID, s.Incarnation)...)
	if err == nil && (s.Stage == sale.StageDeleted || s.Stage == sale.StageDiscarded) {
		err = t.recordDeletion(ctx, s.Info)
	}
	return err
}

// recordDeletion records a deletion.
func (t tables) recordDeletion(ctx context.Context, info sale.Info) error {
	last, err := query(ctx, t, scanValue[int64], "SELECT COALESCE(MAX(ordinal), 0) FROM {schema}holdfast_deletions WHERE sale = ?", info.ID)
	if err != nil {
		return err
	}
	return t.exec(ctx, "INSERT INTO {schema}holdfast_deletions (sale, incarnation, ordinal) VALUES (?, ?, ?)"+t.KeepExisting("sale"),
		info.ID, info.Incarnation, last[0]+1)
}

func (t tables) restocks(ctx context.Context, info sale.Info) ([]sale.Restock, error) {
	scan := func(row *sql.Rows, r *sale.Restock) error { return row.Scan(&r.Key, &r.Units, &r.Item) }
	return query(ctx, t, scan, "SELECT restock_key, units, COALESCE(item, '') FROM {schema}holdfast_restocks"+whereSale, info.ID, info.Incarnation)
}

func (t tables) saveRestock(ctx context.Context, info sale.Info, r *sale.Restock) error {
	return t.exec(ctx, "INSERT INTO {schema}holdfast_restocks (sale, incarnation, restock_key, units, item) VALUES (?, ?, ?, ?, NULLIF(?, ''))"+
		t.KeepExisting("sale"), info.ID, info.Incarnation, r.Key, r.Units, r.Item)
}
