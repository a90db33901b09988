package sqlstore

import (
	"slices"
	"time"

	"github.com/holdfast-lock/holdfast/internal/line"
	"github.com/holdfast-lock/holdfast/store"
)

// wholeLine is the depth that reads every row.
const wholeLine = store.Unlimited

// lineHead is the rows of one name that were read, in the order of
// their sequence numbers. Rows that were not read can only block more claims, so one that
// is not admitted here is not admitted at all.
type lineHead struct {
	rows     []row
	admitted int
	// lastRead is, for each kind, the sequence number after which rows may be missing, or zero if none are.
	lastRead [2]int64
	// hadExpired is set if any row had expired.
	hadExpired bool
}

// newLineHead takes over rows, which are in order and were read to depth.
func newLineHead(rows []row, depth int) lineHead {
	rows = slices.CompactFunc(rows, func(a, b row) bool { return a.seq == b.seq })
	q := lineHead{rows: rows, hadExpired: slices.ContainsFunc(rows, row.expired)}
	var read [2]int
	for _, r := range rows {
		kind := kindOf(r.limit)
		if read[kind]++; read[kind] == depth {
			q.lastRead[kind] = r.seq
		}
	}
	limits := make([]int, len(q.rows))
	for i, r := range q.rows {
		limits[i] = r.limit
	}
	q.admitted = line.Admitted(limits)
	return q
}

// find returns the position of a claim or, if it has no row, the one that it would get.
func (q lineHead) find(id string) (position int, found bool) {
	if i := slices.IndexFunc(q.rows, func(r row) bool { return r.id == id }); i >= 0 {
		return i, true
	}
	return len(q.rows), false
}

// smallest is the least of limit and the limits ahead of a position.
func (q lineHead) smallest(position, limit int) int {
	for _, r := range q.rows[:position] {
		limit = min(limit, r.limit)
	}
	return limit
}

// admits reports whether the rows that were read leave room for a claim at a position.
func (q lineHead) admits(position, limit int) bool {
	return position <= q.admitted && line.Fits(position, q.smallest(position, limit), limit)
}

// complete reports whether every row that could block a claim at a position was read.
func (q lineHead) complete(position, limit int) bool {
	seq := int64(anySeq)
	if position < len(q.rows) {
		seq = q.rows[position].seq
	}
	read := func(kind int) bool { return q.lastRead[kind] == 0 || seq <= q.lastRead[kind] }
	// Readers that were not read cannot block a reader, only a claim under a limit.
	return read(nonReader) && (read(reader) || q.smallest(position, limit) == store.Unlimited)
}

// left is how long it is until a claim with this limit may fit among the holders that were read.
func (q lineHead) left(limit int) time.Duration {
	return line.Wait(collect(q.rows[:q.admitted], func(r row) line.Holder {
		if r.state == held && r.atLeast > 0 {
			r.expires = r.since + r.atLeast // its holder may be done by then
		}
		return line.Holder{Limit: r.limit, Left: r.left()}
	}), limit)
}
