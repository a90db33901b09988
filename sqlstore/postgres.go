package sqlstore

import (
	"encoding/hex"
	"hash/crc32"
	"slices"
	"strconv"
	"strings"

	"github.com/holdfast-lock/holdfast/store"
)

// PostgreSQL's busiest statements are the functions of postgres.sql. That makes
// each one round trip, with plans that the server keeps even behind a pooler.

func (s session) callJoin(claims []*store.Claim) (tickets map[string]int64, err error) {
	var gates, ids, names, limits, grants, places, hosts, pids, labels array
	hashes := make([]int32, len(claims))
	for i, c := range claims {
		hashes[i] = int32(crc32.ChecksumIEEE([]byte(c.Name)))
		ids.word(c.ID)
		names.bytes(c.Name)
		limits.int(int64(c.Limit))
		grants.int(leaseMicros(grantLease(c)))
		places.int(leaseMicros(placeLease(c)))
		hosts.bytes(c.Owner.Host)
		pids.int(int64(c.Owner.PID))
		labels.bytes(c.Owner.Label)
	}
	slices.Sort(hashes) // one order for all, so no deadlock
	for _, hash := range hashes {
		gates.int(int64(hash))
	}
	reply, err := query(s, "SELECT {table}_join(?, ?, ?, ?, ?, ?, ?, ?, ?)",
		literals(gates, ids, names, limits, grants, places, hosts, pids, labels), scanText)
	if err != nil {
		return nil, err
	}
	tickets = make(map[string]int64, len(claims))
	for i, number := range strings.Split(strings.Trim(reply[0], "{}"), ",") {
		if tickets[claims[i].ID], err = strconv.ParseInt(number, 10, 64); err != nil {
			return nil, err
		}
	}
	return tickets, nil
}

func (s session) callHeads(depthOf map[string]int, own []string) ([]row, error) {
	var names, depths array
	for name, depth := range depthOf {
		names.bytes(name)
		depths.int(int64(depth))
	}
	return query(s, "SELECT "+rowColumns+" FROM {table}_heads(?, ?, ?)", literals(names, depths, words(own)), scanRow)
}

func (s session) callLeave(changes []*change) (deleted []string, err error) {
	return query(s, "SELECT {table}_leave(?)", literals(words(idsOf(changes))), scanText)
}

// array builds an array's text form, which any driver can send. Each element
// follows a comma.
type array []byte

func (a *array) int(n int64)    { *a = strconv.AppendInt(append(*a, ','), n, 10) }
func (a *array) word(s string)  { *a = append(append(*a, ','), s...) }
func (a *array) bytes(s string) { *a = hex.AppendEncode(append(*a, `,\\x`...), []byte(s)) }

func words(all []string) array { return array("," + strings.Join(all, ",")) }

func literals(arrays ...array) []any {
	args := make([]any, len(arrays))
	for i, a := range arrays {
		args[i] = "{" + string(a[1:]) + "}"
	}
	return args
}
