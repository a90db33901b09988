package sqlstore

import (
	"encoding/hex"
	"hash/crc32"
	"slices"
	"strconv"
	"strings"

	"github.com/holdfast-lock/holdfast/store"
)

// PostgreSQL's two busiest statements are functions. That makes each one round
// trip, with plans that the server keeps even behind a pooler.

func (s session) joinAndReport(claims []*store.Claim) ([]int64, error) {
	var gates, names, limits, ids, leases, hosts, pids, labels array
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
	reply, err := query(s, "SELECT {table}_join(?, ?, ?, ?, ?, ?, ?, ?)",
		literals(gates, names, limits, ids, leases, hosts, pids, labels), scanText)
	if err != nil {
		return nil, err
	}
	tickets := make([]int64, 0, len(claims))
	for number := range strings.SplitSeq(strings.Trim(reply[0], "{}"), ",") {
		ticket, err := strconv.ParseInt(number, 10, 64)
		if err != nil {
			return nil, err
		}
		tickets = append(tickets, ticket)
	}
	return tickets, nil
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
