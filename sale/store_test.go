package sale

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestOnlyEntriesThatFollowTheCommitByTheirMarksAreCommittedNext(t *testing.T) {
	wait := func(after, head Position) *commitWait {
		return &commitWait{head: head, logged: logTail{after, []logEntry{{Position: head}}}}
	}
	a, b, c, d := Position{1, "a"}, Position{2, "b"}, Position{3, "c"}, Position{4, "d"}
	otherB := Position{2, "x"} // of a Redis that has gone back in time
	for name, test := range map[string]struct {
		waiting  []*commitWait
		complete bool
	}{
		"in any order":          {[]*commitWait{wait(c, d), wait(a, b), wait(b, c)}, true},
		"nothing follows":       {[]*commitWait{wait(a, b)}, false},
		"a gap":                 {[]*commitWait{wait(c, d)}, false},
		"after another history": {[]*commitWait{wait(otherB, c)}, false},
		"of another history":    {[]*commitWait{wait(a, otherB), wait(b, c)}, false},
		"a comparison":          {[]*commitWait{wait(b, c), {head: b, compare: true}}, false},
	} {
		next, complete := tailAfter(wait(a, b).logged, test.waiting)
		require.Equal(t, test.complete, complete, name)
		if complete {
			require.Equal(t, logTail{b, []logEntry{{Position: c}, {Position: d}}}, next)
		}
	}
}

func TestReadLeaseCoversOnlyItsServerAndOnlyForItsLength(t *testing.T) {
	start := time.Now()
	covers := func(leased, asked string, after time.Duration) bool {
		return (&readLease{leased, start}).left(source{server: asked, sent: start.Add(after)}) >= 0
	}
	require.True(t, covers("a", "a", readLeaseLength))
	require.False(t, covers("a", "a", readLeaseLength+1))
	require.False(t, covers("a", "b", 0))
	require.True(t, covers("", "", -1))
	require.False(t, covers("", "", 1), "a server without an id could be replaced unnoticed")
}
