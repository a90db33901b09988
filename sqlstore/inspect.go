package sqlstore

import (
	"context"
	"database/sql"
	"iter"
	"slices"
	"time"

	"github.com/holdfast-lock/holdfast/internal/interrupt"
	"github.com/holdfast-lock/holdfast/store"
)

const listPage = 1000

// ask is [lockTable.connectIfExists] for a caller that must return when ctx ends.
func ask[T any](ctx context.Context, s *lockTable, f func(session) (T, error)) (T, error) {
	return interrupt.Call(ctx, func() (result T, err error) {
		err = s.connectIfExists(ctx, func(db session) (err error) {
			result, err = f(db)
			return err
		})
		return result, err
	})
}

// describe returns the rows that have not expired and meet condition, with their owners.
func (s session) describe(condition string, args ...any) ([]row, error) {
	return query(s, "SELECT "+rowColumns+", host, pid, label FROM {table} WHERE expires > {now} AND "+condition, args,
		func(r *row, rows *sql.Rows) error { return r.scan(rows, &r.owner.Host, &r.owner.PID, &r.owner.Label) })
}

// split parts one name's rows. A waiter whose turn has come waits until it has heard so.
func split(rows []row) (holders, waiters []row) {
	for rows := range eachLine(rows) {
		q := newLineHead(rows, wholeLine)
		for i, r := range q.rows {
			if i < q.admitted && r.state != waiting {
				holders = append(holders, r)
			} else {
				waiters = append(waiters, r)
			}
		}
	}
	return holders, waiters
}

func entryOf(name string, rows []row) store.Entry {
	entry := store.Entry{Name: name}
	holders, waiters := split(rows)
	for _, r := range holders {
		party := r.party()
		party.Fence, party.Left, party.Ending = fenceOf(r.seq), r.left(), r.state == ending
		entry.Holders = append(entry.Holders, party)
	}
	for _, r := range waiters {
		entry.Waiters = append(entry.Waiters, r.party())
	}
	return entry
}

func (r row) party() store.Party {
	return store.Party{Owner: r.owner, Limit: r.limit, Since: time.UnixMicro(r.since)}
}

// Inspect implements [store.Store].
func (s *lockTable) Inspect(ctx context.Context, name string) (store.Entry, error) {
	rows, err := ask(ctx, s, func(db session) ([]row, error) { return db.describe("name = ?", []byte(name)) })
	return entryOf(name, rows), err
}

// List implements [store.Store]. It holds no connection while it yields.
func (s *lockTable) List(ctx context.Context, prefix string) iter.Seq2[store.Entry, error] {
	return func(yield func(store.Entry, error) bool) {
		end := prefix + "\xff" // a byte that UTF-8 never has
		for from := prefix; from != end; {
			next := end
			rows, err := ask(ctx, s, func(db session) ([]row, error) {
				const between = "name >= ? AND name < ?"
				// A page ends with a whole name, however many rows that has.
				last, err := query(db, "SELECT name FROM {table} WHERE "+between+" ORDER BY name LIMIT 1 OFFSET ?",
					[]any{[]byte(from), []byte(end), listPage}, scanText)
				if err != nil {
					return nil, err
				}
				if len(last) > 0 {
					next = last[0] + "\x00"
				}
				return db.describe(between, []byte(from), []byte(next))
			})
			if err != nil {
				yield(store.Entry{}, err)
				return
			}
			for rows := range eachLine(rows) {
				if entry := entryOf(rows[0].name, rows); len(entry.Holders)+len(entry.Waiters) > 0 && !yield(entry, nil) {
					return
				}
			}
			from = next
		}
	}
}

// Break implements [store.Store].
func (s *lockTable) Break(ctx context.Context, name string, now bool) (bool, error) {
	return ask(ctx, s, func(db session) (bool, error) {
		rows, err := db.describe("name = ?", []byte(name))
		if err != nil {
			return false, err
		}
		holders, _ := split(rows)
		for holders := range slices.Chunk(holders, batchSize) {
			ids := collect(holders, func(r row) string { return r.id })
			if now {
				_, err = db.delete(ids, "state > 1")
			} else {
				match, args := hasID(ids)
				_, err = db.exec("UPDATE "+db.byID()+" SET state = 3 WHERE "+match, args...)
			}
			if err != nil {
				return false, err
			}
		}
		return len(holders) > 0, nil
	})
}
