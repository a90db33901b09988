package sale

import (
	"cmp"
	"context"
)

// Event is one stored change. Exactly one of Order, Restock and Change is set.
type Event struct {
	// Cursor makes [Shop.Events] go on after this event.
	Cursor string
	Sale   string
	// Order is an order as it was after the change.
	Order   *Order
	Restock *Restock
	// Change is the sale as it was after it was created, edited, paused, resumed, ended or deleted.
	Change *Settings
}

const defaultEvents, mostEvents = 1000, 10_000

// Events returns the changes to all sales in the database that follow a cursor, each
// once and in the order in which they were committed, and the cursor to go on from. ""
// is the start. No events means that there are none yet. A limit of zero means 1,000.
func (s *Shop) Events(ctx context.Context, after string, limit int) (events []Event, cursor string, err error) {
	if err := checkRange("the number of events", int64(limit), 0, mostEvents); err != nil {
		return nil, after, err
	}
	if !s.hasDatabase() {
		return nil, after, ErrNoDatabase
	}
	err = s.retry(ctx, func() (err error) {
		ctx, cancel := context.WithTimeout(ctx, databaseWait)
		defer cancel()
		events, cursor, err = s.database().Events(ctx, after, cmp.Or(limit, defaultEvents))
		return err
	})
	if err != nil {
		return nil, after, err
	}
	return events, cursor, nil
}
