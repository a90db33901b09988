package redlock

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-lock/holdfast/store"
)

// A node that votes after the decision keeps the fence that it offered.
func TestMergeShowsEachHolderOnce(t *testing.T) {
	party := func(pid, limit int, fence int64) store.Party {
		return store.Party{Owner: store.Owner{PID: pid}, Limit: limit, Fence: fence}
	}
	holder, outvoted, rival := party(1, 1, 10), party(1, 1, 20), party(2, 1, 30)
	reader, secondReader := party(1, store.Unlimited, 10), party(1, store.Unlimited, 11)
	for name, c := range map[string]struct{ seen, want []store.Party }{
		"all five answer":  {[]store.Party{outvoted, holder, rival, holder, holder}, []store.Party{holder}},
		"two are silent":   {[]store.Party{outvoted, holder, holder}, []store.Party{holder}},
		"either may hold":  {[]store.Party{rival, holder, holder}, []store.Party{holder, rival}},
		"readers of a pid": {[]store.Party{secondReader, reader, reader}, []store.Party{reader, secondReader}},
	} {
		require.Equal(t, c.want, (&quorum{majority: 3}).merge("x", c.seen, 5-len(c.seen)).Holders, name)
	}
}
