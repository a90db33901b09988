package trust

import (
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// The files are from Redis 7.0: a primary, and its replica after a promotion.
func TestParseInfoOfRealServers(t *testing.T) {
	for file, want := range map[string]Info{
		"primary.txt": {
			RunID: "24e5320d2ed70ffa1bb062eae7fdab6671f66a70", ReplID: "75e035bfb63460c581d05b1b17ab0147eff150c1",
			Role: "master", Uptime: 3 * time.Second, Connected: 1, Responsive: 1, Eviction: EvictsExpiring,
		},
		"promoted.txt": {
			RunID: "95f1a07d201f3abba519683d28c8f20d7d7c456c", ReplID: "c88d76a780ac7003f0cc801675abb16aa2858f33", WasReplica: true,
			Role: "master", Uptime: 3 * time.Second, Eviction: EvictsNothing,
		},
	} {
		text, err := os.ReadFile("testdata/" + file)
		require.NoError(t, err)
		require.Equal(t, want, ParseInfo(string(text)), file)
	}
}

func TestParseInfoTellsReplicasFromTools(t *testing.T) {
	type counts struct{ connected, responsive, tools int }
	for line, want := range map[string]counts{
		"ip=192.0.2.2,port=6379,state=online,offset=14,lag=1":     {1, 1, 0},
		"ip=2001:db8::2,port=6379,state=online,offset=14,lag=0":   {1, 1, 0},
		"ip=192.0.2.2,port=6379,state=online,offset=14,lag=2":     {1, 0, 0}, // hung
		"ip=192.0.2.2,port=6379,state=wait_bgsave,offset=0,lag=0": {1, 0, 0},
		"ip=192.0.2.2,port=0,state=online,offset=14,lag=0":        {0, 0, 1},
		"ip=192.0.2.2,port=0,state=send_bulk,offset=0,lag=0":      {0, 0, 0}, // it acknowledges nothing yet
		"ip=0.0.0.0,port=0,state=online,offset=14,lag=0":          {1, 1, 0}, // hidden by a proxy
	} {
		info := ParseInfo("role:master\r\nslave0:" + line + "\r\n")
		require.Equal(t, want, counts{info.Connected, info.Responsive, info.Tools}, line)
	}
}

func TestReplicasAtLeavesOutToolsAndLaggards(t *testing.T) {
	const text = "slave0:ip=192.0.2.2,port=6379,state=online,offset=14,lag=0\r\n" +
		"slave1:ip=192.0.2.3,port=6379,state=online,offset=13,lag=0\r\n" +
		"slave2:ip=192.0.2.4,port=0,state=online,offset=14,lag=0\r\n"
	require.Equal(t, []int{2, 1, 0}, []int{ReplicasAt(text, 13), ReplicasAt(text, 14), ReplicasAt(text, 15)})
}

func TestAFlushThatWasRefusedIsNone(t *testing.T) {
	require.True(t, ParseInfo("cmdstat_flushdb:calls=1,usec=9,rejected_calls=0\r\n").Flushed)
	require.False(t, ParseInfo("cmdstat_flushall:calls=0,usec=0,rejected_calls=1\r\n").Flushed)
}

func TestParseInfoAssumesEvictionWhereItIsHidden(t *testing.T) {
	for text, want := range map[string]Eviction{
		"run_id:a\r\nmaxmemory:0\r\nmaxmemory_policy:allkeys-lru\r\n":  EvictsNothing,
		"run_id:a\r\nmaxmemory:9\r\nmaxmemory_policy:noeviction\r\n":   EvictsNothing,
		"run_id:a\r\nmaxmemory:9\r\nmaxmemory_policy:volatile-ttl\r\n": EvictsExpiring,
		"run_id:a\r\nmaxmemory:9\r\nmaxmemory_policy:allkeys-lfu\r\n":  EvictsAnything,
		"run_id:a\r\nmaxmemory_policy:allkeys-lru\r\n":                 EvictsAnything,
		"run_id:a\r\n":            EvictsExpiring,
		"connected_clients:1\r\n": EvictsNothing, // a test double
	} {
		require.Equal(t, want, ParseInfo(text).Eviction, "%q", text)
	}
}

func TestOnlyARestartOrAPromotionIsANewEpoch(t *testing.T) {
	before := Info{RunID: "a", ReplID: "1"}
	marker := Rules{}.Begin(Observation{Server: before}, Marker{}, 1)
	for event, c := range map[string]struct {
		after Info
		same  bool
	}{
		"nothing":                   {before, true},
		"a first replica or a tool": {Info{RunID: "a", ReplID: "2"}, true},
		"a restart":                 {Info{RunID: "b", ReplID: "1"}, false},
		"a demotion and promotion":  {Info{RunID: "a", ReplID: "2", WasReplica: true}, false},
	} {
		require.Equal(t, c.same, c.after.Epoch() == before.Epoch(), event)
		require.Equal(t, c.same, marker.Describes(c.after), event)
	}
	require.False(t, marker.Describes(Info{RunID: "a", ReplID: "1", Eviction: EvictsExpiring}), "no lease has a backup yet")
	require.False(t, Marker{}.Describes(Info{}))
}
