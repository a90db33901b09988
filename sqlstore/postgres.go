package sqlstore

import (
	"encoding/hex"
	"hash/crc32"
	"slices"
	"strconv"

	"github.com/holdfast-lock/holdfast/store"
)

// PostgreSQL's two busiest statements are functions. That makes each one round
// trip, with plans that the server keeps even behind a pooler.

func (s session) joinAndRead(claims []*store.Claim, views []view) ([]row, error) {
	var gates, names, limits, ids, leases, hosts, pids, labels, lineNames, lineLimits array
	hashes := make([]int32, len(claims))
	for i, c := range claims {
		hashes[i] = int32(crc32.ChecksumIEEE([]byte(c.Name)))
		names.bytes(c.Name)
		limits.int(int64(c.Limit))
		ids.word(c.ID)
		leases.int(leaseMicros(grantLease(c)))
		hosts.bytes(c.Owner.Host)
		pids.int(int64(c.Owner.PID))
		labels.bytes(c.Owner.Label)
	}
	slices.Sort(hashes) // one order for all, so no deadlock
	for _, hash := range hashes {
		gates.int(int64(hash))
	}
	for _, v := range views {
		lineNames.bytes(v.name)
		lineLimits.int(v.limit)
	}
	return query(s, "SELECT * FROM {table}_join(?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
		literals(gates, names, limits, ids, leases, hosts, pids, labels, lineNames, lineLimits), scanRow)
}

func (s session) leaveAndReport(changes []*change) error {
	var names, limits, ids array
	for _, c := range changes {
		names.bytes(c.name)
		limits.int(int64(c.limit))
		ids.word(c.id)
	}
	absent, err := query(s, "SELECT {table}_leave(?, ?, ?)", literals(names, limits, ids), scanText)
	for _, c := range changes {
		if slices.Contains(absent, c.id) {
			c.err = store.ErrLost
		}
	}
	return err
}

// array builds an array's text form, which any driver can send. Each element
// follows a comma.
type array []byte

func (a *array) int(n int64)    { *a = strconv.AppendInt(append(*a, ','), n, 10) }
func (a *array) word(s string)  { *a = append(append(*a, ','), s...) }
func (a *array) bytes(s string) { *a = hex.AppendEncode(append(*a, `,\\x`...), []byte(s)) }

func literals(arrays ...array) []any {
	args := make([]any, len(arrays))
	for i, a := range arrays {
		args[i] = "{" + string(a[1:]) + "}"
	}
	return args
}
