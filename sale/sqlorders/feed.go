package sqlorders

import (
	"context"
	"database/sql"
	"fmt"
	"slices"

	"github.com/holdfast-lock/holdfast/internal/sql/sqldialect"
	"github.com/holdfast-lock/holdfast/sale"
)

// A commit adds its changes to holdfast_events, in a row whose id is no good as a cursor:
// a transaction with a lower id can commit later, behind a reader's back. So readers give
// each row a number once it is visible, one reader at a time, and the cursor is that
// number. Writers then share no lock, and of two commits the one that ended before the
// other began still comes first.

const insertEvents = "INSERT INTO {schema}holdfast_events (sale, incarnation, changes) "

// changesPerRow bounds the rows that a recovery writes, and rowsPerRead those that are read at once.
const changesPerRow, rowsPerRead = 2048, 256

func (t tables) appendToFeed(ctx context.Context, info sale.Info, changes []sale.Event) error {
	// A seal lasts a moment and is nobody else's business.
	changes = slices.DeleteFunc(slices.Clone(changes), func(e sale.Event) bool { return e.Change != nil && e.Change.Stage == sale.StageSealed })
	for chunk := range slices.Chunk(changes, changesPerRow) {
		if err := t.exec(ctx, insertEvents+"VALUES (?, ?, ?)", info.ID, info.Incarnation, encodeChanges(info, chunk)); err != nil {
			return err
		}
	}
	return nil
}

// cursor is a row's number, and how many of its changes have been read.
type cursor struct{ row, read int64 }

func (c cursor) String() string { return fmt.Sprintf("%d-%d", c.row, c.read) }

func parseCursor(text string) (c cursor, err error) {
	if text == "" {
		return c, nil
	}
	if _, err := fmt.Sscanf(text, "%d-%d", &c.row, &c.read); err != nil || c.row < 0 || c.read < 0 || c.String() != text {
		return c, fmt.Errorf("%w: %.60q is not a cursor of the feed", sale.ErrInvalid, text)
	}
	return c, nil
}

// Events makes the Store a [sale.Archive]. A shop calls it.
func (s *Store) Events(ctx context.Context, after string, limit int) (events []sale.Event, next string, err error) {
	at, err := parseCursor(after)
	// Another reader may number the last rows, so the feed is read once more after none was left.
	for more := true; err == nil && len(events) < limit; {
		var page []sale.Event
		err = s.use(ctx, func(t tables) (err error) {
			page, err = t.readFeed(ctx, at, limit-len(events))
			return err
		})
		switch {
		case err != nil || len(page) == 0 && !more:
			return events, at.String(), err
		case len(page) == 0:
			more, err = s.numberRows(ctx, at)
		default:
			events = append(events, page...)
			at, _ = parseCursor(page[len(page)-1].Cursor)
		}
	}
	return events, at.String(), err
}

func (t tables) readFeed(ctx context.Context, at cursor, limit int) (events []sale.Event, err error) {
	text := t.Expand("SELECT number, sale, incarnation, changes FROM {schema}holdfast_events WHERE number >= ? ORDER BY number LIMIT ?")
	// A row can hold thousands of changes, so fewer rows than changes are asked for.
	err = t.EachCommitted(ctx, t.db, text, []any{at.row, min(2+limit/16, rowsPerRead)}, func(row *sql.Rows) error {
		var number int64
		var info sale.Info
		var encoded []byte
		if err := row.Scan(&number, &info.ID, &info.Incarnation, &encoded); err != nil || len(events) == limit {
			return err
		}
		changes, err := decodeChanges(info, encoded)
		for i, change := range changes {
			if len(events) < limit && (number > at.row || int64(i) >= at.read) {
				change.Cursor = cursor{number, int64(i) + 1}.String()
				events = append(events, change)
			}
		}
		return err
	})
	return events, err
}

// numberRows numbers the oldest rows that have no number, and reports whether there were
// any. It writes nothing while the feed is idle.
func (s *Store) numberRows(ctx context.Context, at cursor) (more bool, err error) {
	const unnumbered = "SELECT id FROM {schema}holdfast_events WHERE number IS NULL"
	var waiting, last []int64
	err = s.use(ctx, func(t tables) (err error) {
		if waiting, err = query(ctx, t, scanValue[int64], unnumbered+" ORDER BY number LIMIT 1"); err == nil {
			last, err = query(ctx, t, scanValue[int64], "SELECT last_number FROM {schema}holdfast_feed")
		}
		return err
	})
	switch {
	case err != nil:
		return false, err
	case at.row > 0 && (len(last) == 0 || at.row > last[0]):
		return false, fmt.Errorf("%w: the cursor %s is beyond the end of the feed; it may be from another database", sale.ErrInvalid, at)
	case len(waiting) == 0:
		return false, nil
	}
	return true, s.transact(ctx, "", func(t tables) error {
		err := t.exec(ctx, "INSERT INTO {schema}holdfast_feed (id, last_number) VALUES (1, 0)"+t.OnConflict("id")+t.overwrite("id"))
		if err != nil {
			return err
		}
		ids, err := query(ctx, t, scanValue[int64], unnumbered+" ORDER BY id LIMIT 1000")
		if err != nil || len(ids) == 0 {
			return err
		}
		last, err := query(ctx, t, scanValue[int64], "SELECT last_number FROM {schema}holdfast_feed")
		if err != nil {
			return err
		}
		// Numbers need only rise, so one offset from the ids serves them all.
		offset := last[0] + 1 - ids[0]
		args := []any{offset}
		for _, id := range ids {
			args = append(args, id)
		}
		if err := t.exec(ctx, "UPDATE {schema}holdfast_events SET number = id + ? WHERE id IN ("+sqldialect.List("?", len(ids))+")", args...); err != nil {
			return err
		}
		return t.exec(ctx, "UPDATE {schema}holdfast_feed SET last_number = ? WHERE id = 1", ids[len(ids)-1]+offset)
	})
}
