package redisio

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestRedirectTarget(t *testing.T) {
	for _, c := range []struct{ target, origin, want string }{
		{"192.0.2.2:7001", "192.0.2.1:7000", "192.0.2.2:7001"},
		{"node-b.example:7001", "node-a.example:7000", "node-b.example:7001"},
		{"::1:39197", "[::1]:7000", "[::1]:39197"},
		{"2001:db8::2:7001", "[2001:db8::1]:7000", "[2001:db8::2]:7001"},
		{"[2001:db8::2]:7001", "[2001:db8::1]:7000", "[2001:db8::2]:7001"},
		// The node does not know its host.
		{":7001", "[2001:db8::1]:7000", "[2001:db8::1]:7001"},
		{"?:7001", "node-a.example:7000", "node-a.example:7001"},
		// Its loopback address is not the client's.
		{"127.0.0.1:7001", "192.0.2.1:7000", "192.0.2.1:7001"},
		{"::1:7001", "[2001:db8::1]:7000", "[2001:db8::1]:7001"},
		{"127.0.0.2:7001", "localhost:7000", "127.0.0.2:7001"},
		{"192.0.2.2:0", "192.0.2.1:7000", "192.0.2.2:7000"},
	} {
		require.Equal(t, c.want, redirectTarget(c.target, c.origin), "%s from %s", c.target, c.origin)
	}
}

func TestParseSlots(t *testing.T) {
	node := func(host string, port int64) any { return []any{host, port, "an id", []any{}} }
	reply := []any{
		[]any{int64(100), int64(Slots - 1), node("2001:db8::2", 7000), node("2001:db8::3", 7000)},
		[]any{int64(50), int64(99), node("", 7001)},
		[]any{int64(0), int64(49), node("2001:db8::2", 7000)},
	}
	m := parseSlots(reply, "[2001:db8::1]:7000")
	require.Equal(t, slotMap{
		ranges:    []slotRange{{100, Slots - 1, "[2001:db8::2]:7000"}, {50, 99, "[2001:db8::1]:7001"}, {0, 49, "[2001:db8::2]:7000"}},
		primaries: []string{"[2001:db8::1]:7001", "[2001:db8::2]:7000"},
		replicas:  []string{"[2001:db8::3]:7000"},
	}, m)
	require.True(t, m.isWhole())
	require.False(t, parseSlots(reply[:2], "").isWhole())

	malformed := []any{nil, "OK", []any{int64(0), int64(5)}, []any{int64(-1), int64(5), node("a", 1)}, []any{int64(0), int64(Slots), node("a", 1)}}
	require.Zero(t, parseSlots(malformed, ""))
}

func TestCountReplicasIncludesThoseThatFailed(t *testing.T) {
	const nodes = `aa 192.0.2.1:7000@17000 myself,master - 0 0 1 connected 0-8191
bb 192.0.2.2:7000@17000 master - 0 1 2 connected 8192-16383
cc 192.0.2.3:7000@17000 slave aa 0 1 1 connected
dd 192.0.2.4:7000@17000 slave,fail aa 5 1 1 disconnected
ee 192.0.2.5:7000@17000 slave bb 0 1 2 connected
ff 192.0.2.6:7000@17000 master,fail - 5 1 3 disconnected
`
	own, unassigned := countReplicas(nodes)
	require.Equal(t, [2]int{2, 1}, [2]int{own, unassigned})
}

// Whoever confirms the old primary must include one who has confirmed the promotion.
func TestVotesForAPromotionMeetEveryMajority(t *testing.T) {
	for primaries := 2; primaries < 10; primaries++ {
		promotion := votesNeeded(primaries, true)
		require.Greater(t, promotion+votesNeeded(primaries, false), primaries)
		require.Less(t, promotion, primaries)
	}
	require.Zero(t, votesNeeded(1, true))
}
