package etcdstore

import (
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/require"
)

func FuzzDirectory(f *testing.F) {
	for _, seed := range [][2]string{{"a", "a/b"}, {"a%2Fb", "a/b"}, {"%", "%void-1"}, {"\x00", "\U0001F512/"}} {
		f.Add(seed[0], seed[1])
	}
	b := &backend{prefix: DefaultPrefix}
	f.Fuzz(func(t *testing.T, name, other string) {
		if name == "" || !utf8.ValidString(name) || !utf8.ValidString(other) {
			t.Skip()
		}
		back, ok := b.nameOf(b.directory(name) + "key")
		require.True(t, ok)
		require.Equal(t, name, back)
		require.Equal(t, name == other, strings.HasPrefix(b.directory(other), b.directory(name)))
		require.Equal(t, strings.HasPrefix(other, name), strings.HasPrefix(escape(other), escape(name)), "List relies on prefixes")
	})
}
