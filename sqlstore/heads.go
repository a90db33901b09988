package sqlstore

import (
	"database/sql"
	"strings"

	"github.com/holdfast-lock/holdfast/internal/sql/sqldialect"
)

// shortLine is the average length up to which the lines of many names are read whole.
const shortLine = 8

// headColumns are those of a row, and its AtLeast time.
func (s session) headColumns() string {
	if s.Outdated != nil {
		return rowColumns + ", 0"
	}
	return rowColumns + s.Pick(", COALESCE((SELECT at_least FROM {table} t WHERE t.id = head.id), 0)", ", at_least", ", at_least")
}

func scanHead(r *row, rows *sql.Rows) error { return r.scan(rows, &r.atLeast) }

// heads returns, as of one moment, the first readers and the first other claims
// of each name, as many of both as its depth, and the rows with the ids in own.
// It may return more, and a row twice. It leaves out tombstones that are not own.
func (s session) heads(depthOf map[string]int, own []string) ([]row, error) {
	if s.Dialect == Postgres {
		return s.callHeads(depthOf, own)
	}
	const counts = " AND (linger = 0 OR expires > {now})"
	from := "SELECT " + s.headColumns() + " FROM "
	if len(depthOf) > 2 { // one range for each name costs far less than two subqueries
		var args []any
		for name := range depthOf {
			args = append(args, []byte(name))
		}
		most := shortLine * len(own)
		rows, err := query(s, from+s.byName()+" WHERE name IN ("+sqldialect.List("?", len(depthOf))+")"+counts+" LIMIT ?", append(args, most), scanHead)
		if err != nil || len(rows) < most {
			return rows, err
		}
	}
	head := from + s.byName() + " WHERE name = ? AND shared = ?" + counts + " ORDER BY ticket LIMIT ?"
	condition, args := hasID(own)
	for name, depth := range depthOf {
		args = append(args, []byte(name), nonReader, depth, []byte(name), reader, depth)
	}
	heads := strings.Repeat(" UNION ALL "+s.Pick("", "(", "SELECT * FROM (")+head+")", 2*len(depthOf))
	return query(s, from+s.byID()+" WHERE "+condition+heads, args, scanHead)
}
