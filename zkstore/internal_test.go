package zkstore

import (
	"strings"
	"testing"
	"time"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-lock/holdfast/internal/consensus/recipe"
)

func FuzzEscape(f *testing.F) {
	for _, seed := range []string{"a", ".", "..", "%2E", "a/b", "%", "zookeeper", "%stamp", "\x00\x7f\u009f", "\U0001F512\ue000\ufffd"} {
		f.Add(seed)
	}
	b := &backend{}
	f.Fuzz(func(t *testing.T, name string) {
		if name == "" || !utf8.ValidString(name) {
			t.Skip()
		}
		segment := b.escape(name)
		require.NotContains(t, []string{".", "..", "zookeeper", "%stamp"}, segment)
		// The server's rule, in the units that Java has.
		for _, c := range utf16.Encode([]rune(segment)) {
			require.False(t, c == '/' || c < 0x20 || c >= 0x7f && c < 0xa0 || c >= 0xd800 && c < 0xf900 || c >= 0xfff0, "%q", segment)
		}
		back, ok := recipe.Unescape(segment, b.escape)
		require.True(t, ok)
		require.Equal(t, name, back)
	})
}

func FuzzParseChild(f *testing.F) {
	id := strings.Repeat("a", 32)
	for _, seed := range []string{"", "x__rlock__0000000003", "lock--000000001", "holdfast-" + id + "-9999999999-keep9999999999999-lock-0000000001"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, name string) {
		if c, ok := parseChild(name); ok {
			require.True(t, c.limit >= 1 && c.keep >= 0 && c.sequence >= 0, "%+v", c)
		}
	})
}

func TestSessionCoversItsTTL(t *testing.T) {
	for ttl := time.Millisecond; ttl < 20*24*time.Hour; ttl += ttl / 7 {
		require.GreaterOrEqual(t, provable(timeoutFor(ttl)), ttl)
		require.LessOrEqual(t, timeoutFor(ttl), ttl*3/2+2*time.Millisecond)
	}
	require.LessOrEqual(t, timeoutFor(30*time.Second), 40*time.Second, "the default TTL must fit a default server")
}

func TestOnlyARelayedBeatIsProof(t *testing.T) {
	start := time.Now()
	at := func(seconds int) time.Time { return start.Add(time.Duration(seconds) * time.Second) }
	p := proof{timeout: 8 * time.Second, heard: start}
	p.answered(heartbeat{at(1), at(2)})
	p.answered(heartbeat{at(5), at(5)})
	require.Equal(t, at(8), p.committed(at(3)), "the follower may not have told the leader yet")
	require.Equal(t, at(9), p.committed(at(4)))
	require.Equal(t, at(13), p.committed(at(12)), "a write is no proof of its own time")
}
