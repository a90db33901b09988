package sqlstore

import (
	"hash/crc32"
	"slices"
	"strconv"
	"strings"

	"github.com/holdfast-lock/holdfast/internal/sql/sqldialect"
	"github.com/holdfast-lock/holdfast/store"
)

// PostgreSQL's busiest statements are the functions of locktables/postgres.sql. That
// makes each one round trip, with plans that the server keeps even behind a pooler.

func (s session) callJoin(claims []*store.Claim) (seqs map[string]int64, err error) {
	if c := claims[0]; len(claims) == 1 && c.Limit == 1 && c.Keep == 0 && s.Outdated == nil {
		return s.callTake(c)
	}
	var lockKeys, ids, names, limits, grants, places, hosts, pids, labels sqldialect.Array
	hashes := make([]int32, len(claims))
	for i, c := range claims {
		hashes[i] = advisoryKey(c.Name)
		ids.Text(c.ID)
		names.Bytes(c.Name)
		limits.Int(int64(c.Limit))
		grants.Int(leaseMicros(grantLease(c)))
		places.Int(leaseMicros(waiterLease(c)))
		hosts.Bytes(c.Owner.Host)
		pids.Int(int64(c.Owner.PID))
		labels.Bytes(c.Owner.Label)
	}
	for _, c := range claims {
		places.Int(c.Keep.Microseconds())
	}
	slices.Sort(hashes) // one order for all, so no deadlock
	for _, hash := range hashes {
		lockKeys.Int(int64(hash))
	}
	reply, err := query(s, "SELECT {table}_join(?, ?, ?, ?, ?, ?, ?, ?, ?)",
		literals(lockKeys, ids, names, limits, grants, places, hosts, pids, labels), scanText)
	if err != nil {
		return nil, err
	}
	seqs = make(map[string]int64, len(claims))
	for i, number := range strings.Split(strings.Trim(reply[0], "{}"), ",") {
		if seqs[claims[i].ID], err = strconv.ParseInt(number, 10, 64); err != nil {
			return nil, err
		}
	}
	return seqs, nil
}

func (s session) callTake(c *store.Claim) (seqs map[string]int64, err error) {
	assigned, err := query(s, "SELECT {table}_take(?, ?, ?, ?, ?, ?, ?, ?)", []any{
		advisoryKey(c.Name), c.ID, []byte(c.Name), leaseMicros(grantLease(c)), leaseMicros(waiterLease(c)),
		[]byte(c.Owner.Host), c.Owner.PID, []byte(c.Owner.Label),
	}, scanInt)
	if err != nil {
		return nil, err
	}
	return map[string]int64{c.ID: assigned[0]}, nil
}

// advisoryKey returns the second key of a name's advisory lock.
func advisoryKey(name string) int32 { return int32(crc32.ChecksumIEEE([]byte(name))) }

func (s session) callHeads(depthOf map[string]int, own []string) ([]row, error) {
	var names, depths sqldialect.Array
	for name, depth := range depthOf {
		names.Bytes(name)
		depths.Int(int64(depth))
	}
	return query(s, "SELECT "+s.headColumns()+" FROM {table}_heads(?, ?, ?) head", literals(names, depths, textArray(own)), scanHead)
}

func (s session) leaveCall(changes []*change) (statement string, args []any) {
	statement = "SELECT {table}_leave(?)"
	if s.unsynced {
		statement += " WHERE " + sqldialect.AsyncCommit + " IS NOT NULL"
	}
	return statement, literals(textArray(idsOf(changes)))
}

func textArray(all []string) (a sqldialect.Array) {
	for _, text := range all {
		a.Text(text)
	}
	return a
}

func literals(arrays ...sqldialect.Array) []any {
	return collect(arrays, func(a sqldialect.Array) any { return a.String() })
}
