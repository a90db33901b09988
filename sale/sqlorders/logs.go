package sqlorders

import (
	"context"
	"database/sql"

	"github.com/holdfast-lock/holdfast/sale"
)

// A row of holdfast_logs says up to which entry a segment's log is stored, and in which
// epoch more may be.

const whereLog = " WHERE sale = ? AND segment = ?"

// lockLog makes sure of a log's row, and locks it for the transaction. Unlike a SELECT,
// this takes SQLite's write lock whatever the transaction's mode.
func (t tables) lockLog(ctx context.Context, id string, segment int) error {
	return t.exec(ctx, "INSERT INTO {schema}holdfast_logs (sale, segment, incarnation, epoch, log_index, mark) VALUES (?, ?, '', '', 0, '')"+
		t.OnConflict("sale, segment")+"segment = "+t.Inserted("segment"), id, segment)
}

// claimLogs gives the sale's logs an epoch, and returns where they are. A commit that is
// under way has a log's row locked, so it ends before this does, or fails.
func (t tables) claimLogs(ctx context.Context, info sale.Info, epoch string) ([]sale.Position, error) {
	for segment := range info.Segments {
		if err := t.lockLog(ctx, info.ID, segment); err != nil {
			return nil, err
		}
	}
	// The rows of an earlier sale with this id start again. MySQL assigns from left to right.
	err := t.exec(ctx, "UPDATE {schema}holdfast_logs SET log_index = CASE WHEN incarnation = ? THEN log_index ELSE 0 END, "+
		"mark = CASE WHEN incarnation = ? THEN mark ELSE '' END, incarnation = ?, epoch = ? WHERE sale = ?",
		info.Incarnation, info.Incarnation, info.Incarnation, epoch, info.ID)
	if err != nil {
		return nil, err
	}
	scan := func(row *sql.Rows, p *sale.Position) error { return row.Scan(&p.Index, &p.Mark) }
	return query(ctx, t, scan, "SELECT log_index, mark FROM {schema}holdfast_logs WHERE sale = ? AND segment < ? ORDER BY segment", info.ID, info.Segments)
}

// advanceLog is the check on which all safety rests: entries are stored only right after
// the one that they follow, and only in the present epoch.
const advanceLog = "UPDATE {schema}holdfast_logs SET log_index = ?, mark = ?" + whereLog + " AND epoch = ? AND log_index = ? AND mark = ?"

func advanceArgs(c *sale.Commit, log sale.LogRange) []any {
	return []any{log.To.Index, log.To.Mark, c.Sale.ID, log.Segment, c.Epoch, log.From.Index, log.From.Mark}
}

// findLog says where the commit's first log is.
func (t tables) findLog(ctx context.Context, c *sale.Commit) (sale.CommitResult, error) {
	scan := func(row *sql.Rows, r *sale.CommitResult) error { return row.Scan(&r.Epoch, &r.Log.Index, &r.Log.Mark) }
	found, err := query(ctx, t, scan, "SELECT epoch, log_index, mark FROM {schema}holdfast_logs"+whereLog, c.Sale.ID, c.Logs[0].Segment)
	if err != nil || len(found) == 0 {
		return sale.CommitResult{}, err
	}
	return found[0], nil
}
