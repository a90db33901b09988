package recipetest

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-lock/holdfast"
	"github.com/holdfast-lock/holdfast/store"
)

// FencesRiseThrough checks a loss of data. It calls prepare early on, which is the
// time for a backup, and what that returns after more grants have been made.
// open returns a store of the deployment.
func FencesRiseThrough(t *testing.T, open func() store.Store, prepare func() (lose func())) {
	// The stale holder and the idle client are silent until the end, like paused processes.
	quiet := holdfast.TTL(30 * time.Second)
	idle, busy, name := Client(t, open(), quiet), Client(t, open(), quiet), Name()
	require.NoError(t, Lock(t, idle, name).Unlock(t.Context()))
	lose := prepare()
	for range 20 {
		require.NoError(t, Lock(t, busy, name).Unlock(t.Context()))
	}
	stale := Lock(t, Client(t, open(), holdfast.TTL(6*time.Second)), name)
	lose()

	last := stale.Fence() + store.FenceBlock - 1
	for _, client := range []*holdfast.Client{idle, Client(t, open()), busy} {
		lease := Lock(t, client, name)
		require.Greater(t, lease.Fence(), last)
		require.Less(t, lease.Fence(), time.Now().UnixMicro(), "a fence ahead of the clock would be repeated after the next loss")
		last = lease.Fence()
		require.Equal(t, last, AwaitLine(t, client, name, 1, 0).Holders[0].Fence)
		require.NoError(t, lease.Unlock(t.Context()))
	}
	Receive(t, stale.Context().Done(), "the stale holder to find out")
	require.ErrorIs(t, context.Cause(stale.Context()), holdfast.ErrLost)
}

// HolderHearsAtOnce checks that a holder learns from its broken connection that a restart lost
// its grant.
func HolderHearsAtOnce(t *testing.T, s store.Store, restartWithoutIt func()) {
	held := Lock(t, Client(t, s, holdfast.TTL(10*Patience)), Name())
	require.Greater(t, time.Until(held.Until()), 9*Patience, "no renewal may be due")
	restartWithoutIt()
	Receive(t, held.Context().Done(), "the holder to find out")
	require.ErrorIs(t, context.Cause(held.Context()), holdfast.ErrLost)
}

// fencesRiseAcrossClients has each new client change the offset under an old one.
func (d Deployment) fencesRiseAcrossClients(t *testing.T) {
	old, name, last := d.client(t), Name(), int64(0)
	for range 3 {
		for _, client := range []*holdfast.Client{old, d.client(t)} {
			lease := Lock(t, client, name)
			require.Greater(t, lease.Fence(), last)
			last = lease.Fence()
			require.NoError(t, lease.Unlock(t.Context()))
		}
	}
}
