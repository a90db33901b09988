package sqlstore

import (
	"database/sql"
	"slices"
	"strings"

	"github.com/holdfast-lock/holdfast/internal/sqldialect"
	"github.com/holdfast-lock/holdfast/store"
)

const insert = "INSERT INTO {table} (state, since, linger, id, name, shared, max_holders, host, pid, label, expires) "

// insertArgs are the values of c from id to label.
func insertArgs(args []any, c *store.Claim) []any {
	return append(args, c.ID, []byte(c.Name), kindOf(c.Limit), c.Limit, []byte(c.Owner.Host), c.Owner.PID, []byte(c.Owner.Label))
}

// join adds a row for each claim that has none, and returns by id the tickets of
// those that hold at once. Only their rows get the lease of a grant: a waiter
// that died with one would block its name for that long.
func (s session) join(claims []*store.Claim) (tickets map[string]int64, err error) {
	if s.Dialect == Postgres {
		return s.callJoin(claims)
	}
	if tickets, err = s.enter(compatible(claims)); err != nil {
		return nil, err
	}
	return tickets, s.lineUp(slices.DeleteFunc(slices.Clone(claims), func(c *store.Claim) bool { return tickets[c.ID] != 0 }))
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

// enter grants each claim whose line is empty or, for a reader, has only readers.
// It cannot see the rows that it adds itself, so the claims must be compatible.
func (s session) enter(claims []*store.Claim) (tickets map[string]int64, err error) {
	var args []any
	ids := make([]string, len(claims))
	for i, c := range claims {
		ids[i], args = c.ID, append(insertArgs(args, c), leaseMicros(grantLease(c)))
	}
	// MySQL must lock the gate before it looks at a line, so the look uses the gate's value.
	gate, zero, lock := s.Pick("", ", {table}_gate", ""), s.Pick("", " + zero", ""), s.Pick("", " LOCK IN SHARE MODE", "")
	b := s.Pick("", "CAST(? AS BINARY)", "?")
	first := "SELECT " + b + " a, " + b + " b, ? c, ? d, " + b + " e, ? f, " + b + " g, ? h"
	more := " UNION ALL SELECT " + b + ", " + b + ", ?, ?, " + b + ", ?, " + b + ", ?"
	result, err := s.exec(insert+"SELECT 2, {now}, 0, a, b, c, d, e, f, g, {now} + h FROM ("+first+strings.Repeat(more, len(claims)-1)+") claim"+gate+
		" WHERE (SELECT 1 FROM "+s.byName()+" WHERE name = b AND shared <= 1 - c"+zero+" LIMIT 1"+lock+") IS NULL"+
		s.ForUpdate()+s.KeepExisting("state"), args...)
	if n, err := changed(result, err); n == 0 || err != nil {
		return nil, err
	}
	if len(claims) == 1 {
		ticket, err := result.LastInsertId()
		return map[string]int64{ids[0]: ticket}, err
	}
	condition, args := hasID(ids)
	rows, err := query(s, "SELECT id, ticket FROM "+s.byID()+" WHERE state = 2 AND "+condition, args,
		func(r *row, rows *sql.Rows) error { return rows.Scan(&r.id, &r.ticket) })
	tickets = make(map[string]int64, len(rows))
	for _, r := range rows {
		tickets[r.id] = r.ticket
	}
	return tickets, err
}

// lineUp gives claims places at the ends of their lines.
func (s session) lineUp(claims []*store.Claim) error {
	if len(claims) == 0 {
		return nil
	}
	var args []any
	for _, c := range claims {
		args = append(insertArgs(args, c), leaseMicros(placeLease(c)))
	}
	values := sqldialect.List("(1, {now}, 0, ?, ?, ?, ?, ?, ?, ?, {now} + ?)", len(claims))
	if s.Dialect == MySQL {
		// The first row's values are worked out before any ticket is drawn.
		values = strings.Replace(values, "0", "(SELECT zero FROM {table}_gate FOR UPDATE)", 1)
	}
	_, err := s.exec(insert+"VALUES "+values+s.KeepExisting("state"), args...)
	return err
}
