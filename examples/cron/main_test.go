package main

import (
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"
)

func TestEachTickRunsOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var ticks []int
		run(func(_ string, tick int) { ticks = append(ticks, tick) })
		require.Equal(t, []int{0, 1, 2}, ticks)
	})
}
