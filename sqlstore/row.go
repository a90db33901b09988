package sqlstore

import (
	"cmp"
	"database/sql"
	"iter"
	"math"
	"slices"
	"time"

	"github.com/holdfast-lock/holdfast/store"
)

// state is stored, and for one claim only ever rises. It does not say whose turn it is: the order
// of sequence numbers does. It keeps a statement that arrives late from undoing a later one.
// Statements give it by number: 1, 2 or 3.
type state int

const (
	// waiting has the short lease of a place.
	waiting state = iota + 1
	// held has the lease of a grant.
	held
	// ending cannot be renewed.
	ending
)

// anySeq is above every sequence number.
const anySeq = math.MaxInt64

// The column shared parts a line in two, so that a reader can look for the
// claims that might block it without reading the other readers.
const (
	nonReader = 0
	reader    = 1
)

func kindOf(limit int) int {
	if limit == store.Unlimited {
		return reader
	}
	return nonReader
}

// row is a claim as it was read.
type row struct {
	id, name string
	seq      int64 // its sequence number, from the column ticket
	limit    int
	state    state
	// These are microseconds since 1970 on the database's clock.
	since, expires, now int64
	atLeast             int64       // in microseconds from since; read only for a hint
	owner               store.Owner // read only to be shown
}

const rowColumns = "id, name, ticket, max_holders, state, since, expires, {now}"

func (r *row) scan(rows *sql.Rows, more ...any) error {
	return rows.Scan(append([]any{&r.id, &r.name, &r.seq, &r.limit, (*int)(&r.state), &r.since, &r.expires, &r.now}, more...)...)
}

// fenceOf returns the first fence of a sequence number.
func fenceOf(seq int64) int64 { return seq * store.FenceBlock }

// granted is the answer to a claim whose row holds its name.
func granted(seq int64, since time.Time, ttl time.Duration) store.State {
	return store.State{Fence: fenceOf(seq), Spare: store.FenceBlock - 1, Since: since, TTL: ttl}
}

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

// eachLine sorts rows, and yields those of each name together.
func eachLine(rows []row) iter.Seq[[]row] {
	slices.SortFunc(rows, func(a, b row) int { return cmp.Or(cmp.Compare(a.name, b.name), cmp.Compare(a.seq, b.seq)) })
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
