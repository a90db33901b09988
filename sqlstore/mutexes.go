package sqlstore

import (
	"hash/crc32"
	"slices"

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
// the stripes of its names: a stripe is the mutex of the names with one hash. It also locks the
// gate in shared mode, to keep the first kind out.

func (s session) hasStripes() bool { return s.Dialect == MySQL && s.Outdated == nil }

// lockGate returns the locking clause of a SELECT from the gate. Where a busy gate can be
// skipped, the SELECT then finds no row, and does not wait.
func (s session) lockGate() string {
	if s.hasStripes() && s.SkipsLocked() {
		return s.ForUpdate() + " SKIP LOCKED"
	}
	return s.ForUpdate()
}

// lockMutexes returns an expression that locks the mutexes of claims, and has the value zero.
//
// If one of their rows is missing, a NULL would be no error under every sql_mode. So the
// expression then overflows, and [session.blameMutexes] can say why.
func (s session) lockMutexes(claims []*store.Claim) (expression string, args []any) {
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

// blameMutexes returns [sqldialect.ErrMissing] in place of err, if somebody has deleted the row of one.
func (s session) blameMutexes(err error) error {
	if err == nil || s.Dialect != MySQL || sqldialect.Transient(err) {
		return err
	}
	statement, args := "SELECT zero FROM {table}_gate", []any(nil)
	if s.hasStripes() {
		statement, args = statement+" WHERE (SELECT count(*) FROM {table}_stripes) >= ?", append(args, locktables.Stripes)
	}
	if rows, failure := query(s, statement, args, scanText); failure == nil && len(rows) == 0 {
		return sqldialect.ErrMissing
	}
	return err
}
