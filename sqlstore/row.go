package sqlstore

import (
	"cmp"
	"database/sql"
	"iter"
	"math"
	"slices"
	"time"

	"github.com/holdfast-lock/holdfast/internal/line"
	"github.com/holdfast-lock/holdfast/store"
)

// state is stored, and only ever rises. It does not say who holds: the order of
// tickets does. It keeps a statement that arrives late from undoing a later one.
type state int

const (
	// joined has the lease of a grant, in the hope that the name is free.
	joined state = iota
	// waiting has the short lease of a place.
	waiting
	// held has had a grant's lease confirmed.
	held
	// ending cannot be renewed.
	ending
)

// anyTicket is above every ticket.
const anyTicket = math.MaxInt64

// key finds a row. The limit is part of it so that a reader can look for the
// claims that might block it without reading the other readers.
type key struct {
	name  string
	limit int
	id    string
}

func keyOf(c *store.Claim) key { return key{c.Name, c.Limit, c.ID} }

func (k key) args() []any { return []any{[]byte(k.name), k.limit, k.id} }

func (k key) compare(other key) int {
	return cmp.Or(cmp.Compare(k.name, other.name), cmp.Compare(k.limit, other.limit), cmp.Compare(k.id, other.id))
}

// row is a claim as it was read.
type row struct {
	key
	ticket int64
	state  state
	// These are microseconds since 1970 on the database's clock.
	since, expires, now int64
	owner               store.Owner // read only to be shown
}

const rowColumns = "name, max_holders, id, ticket, state, since, expires, "

func (r *row) scan(rows *sql.Rows, more ...any) error {
	return rows.Scan(append([]any{&r.name, &r.limit, &r.id, &r.ticket, (*int)(&r.state), &r.since, &r.expires, &r.now}, more...)...)
}

func (r row) fence() int64        { return r.ticket * store.FenceBlock }
func (r row) expired() bool       { return r.expires <= r.now }
func (r row) left() time.Duration { return time.Duration(r.expires-r.now) * time.Microsecond }
func (r row) age() time.Duration  { return time.Duration(r.now-r.since) * time.Microsecond }

// leaseMicros rounds a lease up, by enough for SQLite's clock, which counts milliseconds.
func leaseMicros(d time.Duration) int64 {
	if d <= 0 {
		return 0
	}
	return d.Microseconds() + 1001
}

// queue is the rows of one name that count, in the order of their tickets.
type queue struct {
	rows     []row
	admitted int
}

// newQueue takes over rows, which are in order, and drops those for which gone is true.
func newQueue(rows []row, gone func(row) bool) queue {
	rows = slices.DeleteFunc(rows, gone)
	limits := make([]int, len(rows))
	for i, r := range rows {
		limits[i] = r.limit
	}
	return queue{rows, line.Admitted(limits)}
}

// find returns the position of a claim, or -1.
func (q queue) find(id string) int {
	return slices.IndexFunc(q.rows, func(r row) bool { return r.id == id })
}

// hasRoom reports whether a claim that joined now would hold.
func (q queue) hasRoom(limit int) bool {
	smallest := store.Unlimited
	for _, r := range q.rows {
		smallest = min(smallest, r.limit)
	}
	return q.admitted == len(q.rows) && line.Fits(len(q.rows), smallest, limit)
}

// left is how long the holders last without renewal.
func (q queue) left() (left time.Duration) {
	for _, r := range q.rows[:q.admitted] {
		left = max(left, r.left())
	}
	return left
}

// byName sorts rows, and yields those of each name together.
func byName(rows []row) iter.Seq[[]row] {
	slices.SortFunc(rows, func(a, b row) int { return cmp.Or(cmp.Compare(a.name, b.name), cmp.Compare(a.ticket, b.ticket)) })
	return func(yield func([]row) bool) {
		for len(rows) > 0 {
			n := 1
			for n < len(rows) && rows[n].name == rows[0].name {
				n++
			}
			if !yield(rows[:n]) {
				return
			}
			rows = rows[n:]
		}
	}
}
