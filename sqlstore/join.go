package sqlstore

import (
	"database/sql"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/holdfast-lock/holdfast/internal/sql/locktables"
	"github.com/holdfast-lock/holdfast/store"
)

// insert lacks the parenthesis that ends its columns, so that more can follow.
const insert = "INSERT INTO {table} (state, since, linger, id, name, shared, max_holders, host, pid, label, expires"

// insertArgs are the values of c from id to label.
func insertArgs(args []any, c *store.Claim) []any {
	return append(args, c.ID, []byte(c.Name), kindOf(c.Limit), c.Limit, []byte(c.Owner.Host), c.Owner.PID, []byte(c.Owner.Label))
}

// join adds a row for each claim that has none, and returns by id the sequence numbers of
// those that hold at once. Only their rows get the lease of a grant: a waiter
// that died with one would block its name for that long. On MySQL, a claim
// whose name is free may get only a place as well.
func (s session) join(claims []*store.Claim) (seqs map[string]int64, err error) {
	if s.Dialect == Postgres {
		return s.callJoin(claims)
	}
	if seqs, err = s.insertHolders(compatible(claims)); err != nil {
		return nil, err
	}
	waiters := slices.DeleteFunc(slices.Clone(claims), func(c *store.Claim) bool { return seqs[c.ID] != 0 })
	if len(waiters) == 0 {
		return seqs, nil
	}
	// A place that a crash undoes is as one that lapsed.
	return seqs, s.withoutSync(func(s session) error { return s.insertWaiters(waiters) })
}

// compatible returns the claims that no earlier one of them can block.
func compatible(claims []*store.Claim) []*store.Claim {
	onlyReaders := make(map[string]bool, len(claims))
	return slices.DeleteFunc(slices.Clone(claims), func(c *store.Claim) bool {
		soFar, seen := onlyReaders[c.Name]
		onlyReaders[c.Name] = c.Limit == store.Unlimited && (soFar || !seen)
		return seen && !onlyReaders[c.Name]
	})
}

// insertHolders grants each claim whose line is empty or, for a reader, has only readers.
// It cannot see the rows that it adds itself, so the claims must be compatible.
func (s session) insertHolders(claims []*store.Claim) (seqs map[string]int64, err error) {
	statement, args := s.insertion(claims, held)
	if len(claims) == 1 || !s.hasReturning() {
		result, err := s.exec(statement, args...)
		if n, err := changed(result, err); n == 0 || err != nil {
			return nil, err
		}
		if len(claims) == 1 {
			seq, err := result.LastInsertId()
			return map[string]int64{claims[0].ID: seq}, err
		}
		statement, args = hasID(collect(claims, func(c *store.Claim) string { return c.ID }))
		statement = "SELECT id, ticket, state FROM " + s.byID() + " WHERE " + statement
	} else {
		statement += " RETURNING id, ticket, state"
	}
	rows, err := query(s, statement, args, func(r *row, rows *sql.Rows) error { return rows.Scan(&r.id, &r.seq, (*int)(&r.state)) })
	seqs = make(map[string]int64, len(rows))
	for _, r := range rows {
		if r.state == held {
			seqs[r.id] = r.seq
		}
	}
	return seqs, err
}

// insertion returns a statement that adds rows for claims: in the state waiting for all, or in
// the state held for those whose turn it is. What differs between the claims goes in a derived
// table, which is slow to parse, and the rest beside it.
func (s session) insertion(claims []*store.Claim, as state) (statement string, args []any) {
	const nameAt, kindAt, leaseAt, atLeastAt, positionAt = 1, 2, 7, 8, 9
	values := make([][]any, len(claims))
	for i, c := range claims {
		lease, atLeast := waiterLease(c), c.Keep.Microseconds()
		if as == held {
			lease = grantLease(c)
		}
		if values[i] = append(insertArgs(nil, c), leaseMicros(lease), atLeast); s.Dialect == SQLite {
			values[i] = append(values[i], i+1)
		}
	}
	var differing []int
	for i, first := range values[0] {
		if slices.ContainsFunc(values[1:], func(other []any) bool { return !reflect.DeepEqual(other[i], first) }) {
			differing = append(differing, i)
		}
	}
	// Each of these appends the arguments of the text that it returns.
	column := func(i int) string {
		if slices.Contains(differing, i) {
			return "c" + strconv.Itoa(i)
		}
		args = append(args, values[0][i])
		return "?"
	}
	derivedRow := func(row []any) string {
		return "SELECT " + strings.Join(collect(differing, func(i int) string {
			args = append(args, row[i])
			if _, binary := row[i].([]byte); binary && s.Dialect == MySQL {
				return "CAST(? AS BINARY) c" + strconv.Itoa(i) // or the connection's character set applies
			}
			return "? c" + strconv.Itoa(i)
		}), ", ")
	}

	statement = insert
	withAtLeast := s.storesAtLeast(claims)
	if withAtLeast {
		statement += ", at_least"
	}
	statement += s.Pick("", "", ", ticket") + ") SELECT " + strconv.Itoa(int(as)) + ", {now}, 0"
	for i := range leaseAt {
		statement += ", " + column(i)
	}
	statement += ", {now} + " + column(leaseAt)
	if withAtLeast {
		statement += ", " + column(atLeastAt)
	}
	if s.Dialect == SQLite {
		statement += ", max(" + locktables.ClockSeq(SQLite) + ", coalesce((SELECT seq FROM sqlite_sequence WHERE name = '" +
			s.table + "'), 0)) + " + column(positionAt)
	}
	statement += " FROM " + s.Pick("", "{table}_gate", "(SELECT 0 zero)")
	if len(differing) > 0 {
		statement += ", (" + strings.Join(collect(values, derivedRow), " UNION ALL ") + ") claim"
	}
	statement += " WHERE zero = 0"
	if as == held {
		statement += " AND (SELECT 1 FROM " + s.byName() + " WHERE name = " + column(nameAt)
		// MySQL could look at the line before it has the gate, so the look must use the gate's value, zero.
		// And it ends a range of an index only at a live row: it would read and lock other names' rows, with all
		// the deleted ones on its way. So it searches by equalities, and cannot search by "shared - zero".
		if slices.ContainsFunc(claims, func(c *store.Claim) bool { return kindOf(c.Limit) != reader }) {
			statement += " AND " + s.Pick("", "shared - zero", "shared") + " <= 1 - " + column(kindAt)
		} else {
			statement += " AND shared = zero"
		}
		statement += " LIMIT 1" + s.ForShare() + ") IS NULL"
	}
	return statement + s.lockGate() + s.KeepExisting("state"), args
}

// insertWaiters gives claims places at the ends of their lines.
func (s session) insertWaiters(claims []*store.Claim) error {
	if s.Dialect == SQLite {
		statement, args := s.insertion(claims, waiting)
		_, err := s.exec(statement, args...)
		return err
	}
	// MariaDB would lock its counter from an INSERT ... SELECT until the commit, so this one has VALUES.
	// Those of the first row are worked out before any number is given out. So its linger,
	// which is zero in every new row, is the expression that locks the mutexes.
	lockingZero, args := s.lockMutexes(claims)
	columns, values, withAtLeast := insert, "?, ?, ?, ?, ?, ?, ?, since + ?", s.storesAtLeast(claims)
	if withAtLeast {
		columns, values = columns+", at_least", values+", ?"
	}
	rows := make([]string, len(claims))
	for i, c := range claims {
		linger := "0"
		if i == 0 {
			linger = lockingZero
		}
		rows[i] = "(" + strconv.Itoa(int(waiting)) + ", {now}, " + linger + ", " + values + ")"
		if args = append(insertArgs(args, c), leaseMicros(waiterLease(c))); withAtLeast {
			args = append(args, c.Keep.Microseconds())
		}
	}
	_, err := s.exec(columns+") VALUES "+strings.Join(rows, ", ")+s.KeepExisting("state"), args...)
	return s.blameMutexes(err)
}

// storesAtLeast reports whether an INSERT for claims sets the column at_least.
func (s session) storesAtLeast(claims []*store.Claim) bool {
	return s.Outdated == nil && slices.ContainsFunc(claims, func(c *store.Claim) bool { return c.Keep > 0 })
}
