package main

import (
	"strings"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"
)

type transcript struct {
	sync.Mutex
	strings.Builder
}

func (t *transcript) Write(p []byte) (int, error) {
	t.Lock()
	defer t.Unlock()
	return t.Builder.Write(p)
}

func TestTheOldLeaderStopsBeforeTheNewOneLeads(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out transcript
		run(&out)
		require.Regexp(t, `^. leads
cutting the leader off
. stops: holdfast: lock lost: not renewed in time
. leads
. stops: context canceled
$`, out.String())
	})
}
