package sqlstore

import (
	"hash/crc32"
	"slices"
	"sync"

	"github.com/holdfast-lock/holdfast/internal/sql/locktables"
	"github.com/holdfast-lock/holdfast/internal/sql/sqldialect"
	"github.com/holdfast-lock/holdfast/store"
)

// MySQL would give out a sequence number, and commit the row only later: a rival with a higher
// number could find the name free meanwhile. So each INSERT first locks a row as a mutex.
//
// One that grants also searches the line. That locks gaps in the index, where other names' rows
// may belong, so it takes the gate, which is the mutex of all names. The whole database then makes
// only one such commit at a time. One that adds places searches nothing, and so needs only
// the stripes of its names. It shares the gate, to keep the first kind out.

func (s session) hasStripes() bool    { return s.Dialect == MySQL && s.Outdated == nil }
func (s session) skipsBusyGate() bool { return s.hasStripes() && s.SkipsLocked() }

// lockGate ends a SELECT from the gate, which then finds no row if the gate is busy and can be skipped.
func (s session) lockGate() string {
	if s.skipsBusyGate() {
		return s.ForUpdate() + " SKIP LOCKED"
	}
	return s.ForUpdate()
}

// lockStripes returns an expression that locks the mutexes of claims, and has the value zero.
//
// If one of their rows is missing, a NULL would be no error under every sql_mode. So the
// expression then overflows, and [session.checkMutexes] can say why.
func (s session) lockStripes(claims []*store.Claim) (expression string, args []any) {
	lock := s.ForUpdate()
	if s.hasStripes() {
		stripes := collect(claims, func(c *store.Claim) uint32 { return crc32.ChecksumIEEE([]byte(c.Name)) % locktables.Stripes })
		slices.Sort(stripes)
		args = collect(slices.Compact(stripes), func(stripe uint32) any { return int64(stripe) })
		lock = " AND (SELECT count(*) FROM {table}_stripes FORCE INDEX (PRIMARY) WHERE stripe IN (" +
			sqldialect.List("?", len(args)) + ")" + s.ForUpdate() + ") = ?" + s.ForShare()
		args = append(args, len(args))
	}
	return "~0 + COALESCE((SELECT zero FROM {table}_gate WHERE zero = 0" + lock + "), 1) - ~0", args
}

// checkMutexes fails with [sqldialect.ErrMissing] if somebody has deleted the row of one.
func (s session) checkMutexes() error {
	statement, args := "SELECT zero FROM {table}_gate", []any(nil)
	if s.hasStripes() {
		statement, args = statement+" WHERE (SELECT count(*) FROM {table}_stripes) >= ?", append(args, locktables.Stripes)
	}
	rows, err := query(s, statement, args, scanText)
	if err == nil && len(rows) == 0 {
		return sqldialect.ErrMissing
	}
	return err
}

// mostLeftOut is how many joins may follow each other without a try at the gate.
const mostLeftOut = 15

// gateBackoff leaves out the INSERT that grants, while that keeps adding nothing. The
// gate or the names are busy then, and it would only cost each join a round trip.
type gateBackoff struct {
	mu           sync.Mutex
	left, length int // joins
}

// due reports whether this join should try the gate.
func (b *gateBackoff) due() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.left == 0 {
		return true
	}
	b.left--
	return false
}

// tried takes in whether a try granted anything.
func (b *gateBackoff) tried(granted bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if granted {
		b.left, b.length = 0, 0
	} else {
		b.left, b.length = b.length, min(2*b.length+1, mostLeftOut)
	}
}
