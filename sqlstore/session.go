package sqlstore

import (
	"context"
	"database/sql"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/holdfast-lock/holdfast/internal/sqldialect"
	"github.com/holdfast-lock/holdfast/store"
)

// session sends statements on one connection, for as long as ctx lasts.
type session struct {
	Dialect
	ctx   context.Context
	conn  *sql.Conn
	table string
}

// byKey names the table in a statement that finds rows by key. MySQL would scan
// a small table, and lock every row on its way.
func (s session) byKey() string { return s.Pick("{table}", "{table} FORCE INDEX (PRIMARY)", "{table}") }

func (s session) expand(statement string) string {
	return s.Rebind(strings.ReplaceAll(strings.ReplaceAll(statement, "{table}", s.table), "{now}", s.Now()))
}

// exec returns how many rows the statement changed.
func (s session) exec(statement string, args ...any) (changed int, err error) {
	err = sqldialect.RetryConflicts(s.ctx, func() error {
		result, err := s.conn.ExecContext(s.ctx, s.expand(statement), args...)
		if err != nil {
			return err
		}
		n, err := result.RowsAffected()
		changed = int(n)
		return err
	})
	return changed, err
}

func query[T any](s session, statement string, args []any, scan func(*T, *sql.Rows) error) (found []T, err error) {
	err = sqldialect.RetryConflicts(s.ctx, func() error {
		found = found[:0] // a statement can fail at its commit, after sending rows
		return sqldialect.Each(s.ctx, s.conn, s.expand(statement), args, func(rows *sql.Rows) error {
			found = append(found, *new(T))
			return scan(&found[len(found)-1], rows)
		})
	})
	return found, err
}

func scanRow(r *row, rows *sql.Rows) error     { return r.scan(rows) }
func scanText(s *string, rows *sql.Rows) error { return rows.Scan(s) }

const isKey = "name = ? AND max_holders = ? AND id = ?"

// anyOf returns a condition that holds where any of n copies of condition does.
func anyOf(condition string, n int) string {
	return "(" + strings.Repeat("("+condition+") OR ", n-1) + "(" + condition + "))"
}

func (s session) matching(keys []key) (condition string, args []any) {
	for _, k := range keys {
		args = append(args, k.args()...)
	}
	if s.Dialect == MySQL && len(keys) > 1 { // which it parses and plans faster
		return "(name, max_holders, id) IN (" + sqldialect.List("(?, ?, ?)", len(keys)) + ")", args
	}
	return anyOf(isKey, len(keys)), args
}

// view is the part of a name's line that some claims need to see.
type view struct {
	name          string
	limit, ticket int64 // the highest of each
}

// read returns the rows in views, and those of keys, as of one moment.
func (s session) read(views []view, keys []key) ([]row, error) {
	var whole, args []any
	for _, v := range views {
		if v.limit == store.Unlimited && v.ticket == anyTicket {
			whole = append(whole, []byte(v.name))
		} else {
			args = append(args, []byte(v.name), v.limit, v.ticket)
		}
	}
	var conditions []string
	if len(args) > 0 {
		conditions = append(conditions, anyOf("name = ? AND max_holders <= ? AND ticket <= ?", len(views)-len(whole)))
	}
	if len(whole) > 0 {
		conditions, args = append(conditions, "name IN ("+sqldialect.List("?", len(whole))+")"), append(args, whole...)
	}
	if len(keys) > 0 {
		own, ownArgs := s.matching(keys)
		conditions, args = append(conditions, own), append(args, ownArgs...)
	}
	return query(s, "SELECT "+rowColumns+"{now} FROM "+s.byKey()+" WHERE "+strings.Join(conditions, " OR "), args, scanRow)
}

const insert = "INSERT INTO {table} (name, max_holders, id, state, since, expires, linger, host, pid, label) VALUES "

// join adds a row for each claim that has none. Where the database can tell in
// the same statement, it returns the ticket of each new row that nothing can
// block, and zero for the others.
func (s session) join(claims []*store.Claim) ([]int64, error) {
	if s.Dialect == Postgres {
		return s.joinAndReport(claims)
	}
	var args []any
	for _, c := range claims {
		args = append(append(args, keyOf(c).args()...), leaseMicros(grantLease(c)), []byte(c.Owner.Host), c.Owner.PID, []byte(c.Owner.Label))
	}
	values := sqldialect.List("(?, ?, ?, 0, {now}, {now} + ?, 0, ?, ?, ?)", len(claims))
	if s.Dialect == MySQL {
		// The first row's values are worked out before any ticket is drawn.
		values = strings.Replace(values, "0", "(SELECT id FROM {table}_gate FOR UPDATE)", 1)
	}
	_, err := s.exec(insert+values+s.KeepExisting("state"), args...)
	return nil, err
}

// change is an update to one claim's row, and its outcome.
type change struct {
	key
	// ticket keeps the update from a later row of the same claim, which an INSERT
	// that arrives late can make.
	ticket int64
	lease  time.Duration
	// linger, if set, leaves a tombstone for that long.
	linger time.Duration

	sent time.Time
	err  error
}

// update moves rows that have not expired, and whose state is at most from, to
// a new state and their new leases. It returns how many there were.
func (s session) update(changes []*change, from, to state) (int, error) {
	args, sent := []any{int(to), int(to)}, time.Now()
	for _, c := range changes {
		c.sent = sent
		args = append(args, c.id, leaseMicros(c.lease))
	}
	for _, c := range changes {
		args = append(append(args, c.args()...), c.ticket)
	}
	expires := "{now} + CASE id" + strings.Repeat(" WHEN ? THEN ?", len(changes)) + " ELSE linger END"
	if to == held {
		// A grant only grows: MySQL reads its clock before it waits for a row, so this
		// may follow a later renewal. And it always grows, or MySQL would not count the row.
		expires = s.Greatest("expires + 1", expires)
	}
	// since comes first, because in MySQL an assignment sees those before it.
	return s.exec("UPDATE "+s.byKey()+" SET since = CASE WHEN state = 1 AND ? = 2 THEN {now} ELSE since END, state = ?, "+
		"expires = "+expires+" WHERE "+anyOf(isKey+" AND ticket <= ?", len(changes))+" AND state <= ? AND expires > {now}", append(args, int(from))...)
}

// prolong gives rows their leases, in state to, and fails the other changes with ErrLost.
func (s session) prolong(changes []*change, to state) error {
	if len(changes) == 0 {
		return nil
	}
	found, err := s.update(changes, to, to)
	switch {
	case err != nil || found == len(changes):
		return err
	case found == 0:
		fail(changes, store.ErrLost)
		return nil
	}
	// MySQL cannot say which rows it found. Losses are rare, so halving is cheap.
	half := len(changes) / 2
	return errors.Join(s.prolong(changes[:half], to), s.prolong(changes[half:], to))
}

// end ends claims by calling write, which returns how many rows it found, and
// fails those that had none with ErrLost.
func (s session) end(changes []*change, write func() (int, error)) error {
	if len(changes) == 0 {
		return nil
	}
	var present []string
	if len(changes) > 1 {
		condition, args := s.matching(keysOf(changes))
		var err error
		if present, err = query(s, "SELECT id FROM "+s.byKey()+" WHERE "+condition+" AND expires > {now}", args, scanText); err != nil {
			return err
		}
	}
	found, err := write()
	for _, c := range changes {
		if found < len(changes) && !slices.Contains(present, c.id) {
			c.err = store.ErrLost
		}
	}
	return err
}

// leave deletes rows that have not expired, and fails the other changes with ErrLost.
func (s session) leave(changes []*change) error {
	if s.Dialect == Postgres && len(changes) > 1 {
		return s.leaveAndReport(changes)
	}
	return s.end(changes, func() (int, error) { return s.delete(keysOf(changes), "expires > {now} AND linger = 0") })
}

// bury makes the rows of claims, new or not, stay for their linger time after
// they expire. An INSERT that arrives late then finds its key taken.
func (s session) bury(changes []*change) error {
	if len(changes) == 0 {
		return nil
	}
	var args []any
	for _, c := range changes {
		args = append(append(args, c.args()...), leaseMicros(c.linger))
	}
	_, err := s.exec(insert+sqldialect.List("(?, ?, ?, 3, {now}, {now}, ?, '', 0, '')", len(changes))+
		s.OnConflict("name, max_holders, id")+"state = 3, linger = "+s.Inserted("linger"), args...)
	return err
}

// isDead holds for a row that has no more use.
const isDead = "expires + linger <= {now}"

// delete removes those of the rows for which condition holds, and counts them.
func (s session) delete(keys []key, condition string) (deleted int, err error) {
	slices.SortFunc(keys, key.compare)
	for keys := range slices.Chunk(keys, batchSize) {
		match, args := s.matching(keys)
		n, err := s.exec(s.Pick("DELETE", "DELETE {table}", "DELETE")+" FROM "+s.byKey()+" WHERE "+match+" AND "+condition, args...)
		if deleted += n; err != nil {
			return deleted, err
		}
	}
	return deleted, nil
}

func keysOf(changes []*change) []key {
	keys := make([]key, len(changes))
	for i, c := range changes {
		keys[i] = c.key
	}
	return keys
}

func fail(changes []*change, err error) {
	for _, c := range changes {
		c.err = err
	}
}
