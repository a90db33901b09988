package sale

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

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
