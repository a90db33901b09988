package fence_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-lock/holdfast"
	"github.com/holdfast-lock/holdfast/fence"
	"github.com/holdfast-lock/holdfast/memstore"
)

func TestTheInnermostSourceCounts(t *testing.T) {
	locks := holdfast.New(memstore.New())
	defer locks.Close()
	given := fence.Token{Name: "given", Fence: 7}
	lease, err := locks.Lock(fence.With(t.Context(), given), "held", holdfast.Shared())
	require.NoError(t, err)

	tokens, err := fence.From(lease.Context())
	require.NoError(t, err)
	require.Equal(t, []fence.Token{{Name: "held", Fence: lease.Fence(), Shared: true}}, tokens)
	tokens, err = fence.From(fence.With(lease.Context(), given))
	require.NoError(t, err)
	require.Equal(t, []fence.Token{given}, tokens)
}

func TestBadTokensAreRefused(t *testing.T) {
	for want, tokens := range map[string][]fence.Token{
		"no lease":     nil,
		"0 bytes":      {{Fence: 1}},
		"513 bytes":    {{Name: strings.Repeat("x", 513), Fence: 1}},
		"not positive": {{Name: "x"}},
		"two tokens":   {{Name: "x", Fence: 1}, {Name: "y", Fence: 1}, {Name: "x", Fence: 2}},
	} {
		_, err := fence.From(fence.With(t.Context(), tokens...))
		require.ErrorContains(t, err, want)
	}
}
