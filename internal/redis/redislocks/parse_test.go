package redislocks

import (
	"fmt"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-lock/holdfast/internal/redis/redisio"
	"github.com/holdfast-lock/holdfast/store"
)

func FuzzRecordRoundTrip(f *testing.F) {
	f.Add("web-1", "a|b %zz\n", 3)
	f.Fuzz(func(t *testing.T, host, label string, limit int) {
		terms := store.Terms{Limit: limit, TTL: time.Second, Owner: store.Owner{Host: host, PID: 7, Label: label}}
		party, ok := parseRecord(noClaim + (&termsWriter{channel: "ab"}).write(terms) + "|12|0")
		require.True(t, ok)
		require.Equal(t, store.Party{Owner: terms.Owner, Limit: limit, Fence: 12}, party)
	})
}

func FuzzOffer(f *testing.F) {
	f.Add("id|1|2|3")
	f.Add("id|1|-2|")
	f.Fuzz(func(t *testing.T, entry string) {
		if id, o, ok := parseHandOver(entry); ok {
			require.Positive(t, o.fence)
			_, again, _ := parseHandOver(fmt.Sprintf("%s|%d|%d|%d", id, o.lapse, o.fence, o.spare))
			require.Equal(t, o, again)
		}
	})
}

// Whatever the keys hold, a taken name has a holder and a free one has none.
func FuzzInspection(f *testing.F) {
	f.Add("token", "h", "1e13")
	f.Add("~"+noClaim+"|1|1||1|h|l|5|0", "", "nan")
	f.Fuzz(func(t *testing.T, value, member, score string) {
		in := inspection{left: 5, value: value, line: []any{member, score, member}}
		if holders := in.entry("x").Holders; value != sharedValue {
			require.Len(t, holders, 1)
		}
		in.left, in.value = absentKey, ""
		require.Empty(t, in.entry("x").Holders)
	})
}

// A reply of any shape gives an error or a positive fence, never a panic.
func FuzzBatchReply(f *testing.F) {
	f.Add("|9|0", []byte{})
	f.Add("|9|31", []byte{0, 1, 2, 0, 0})
	f.Add("|9|", []byte{0, 7, 1, 1, 1})
	f.Add("", []byte{0})
	f.Fuzz(func(t *testing.T, block string, numbers []byte) {
		var reply any = block
		if len(numbers) > 0 {
			list := []any{block}
			for _, number := range numbers {
				list = append(list, int64(int8(number)))
			}
			reply = list
		}
		o := &op{run: run{verb: verbAcquire}}
		batchCodec{}.Decode([]*op{o}, redisio.Result{Reply: reply})
		if o.err == nil && o.status == statusGranted {
			require.Positive(t, o.firstValue)
		}
	})
}

func FuzzKeysShareASlotAndNeverCollide(f *testing.F) {
	for _, name := range []string{"a", "{a}", "a}b", "{}a", "x{a}y", "a{b", "fence"} {
		f.Add(name)
	}
	plain, _ := newLayout("lock:", false)
	cluster, _ := newLayout("lock:", true)
	f.Fuzz(func(t *testing.T, name string) {
		if name == "" || !utf8.ValidString(name) {
			return
		}
		k := cluster.keysOf(name)
		require.Equal(t, redisio.Slot(k.lock), redisio.Slot(k.line))
		require.Equal(t, redisio.Slot(k.lock), redisio.Slot(k.counter))
		for _, l := range []layout{plain, cluster} {
			k := l.keysOf(name)
			for key, isLock := range map[string]bool{k.lock: true, k.line: false, k.counter: false} {
				_, named := l.nameOf(key)
				require.Equal(t, isLock, named)
				require.True(t, strings.HasPrefix(key, "lock:"))
			}
		}
	})
}
