package recipetest

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-lock/holdfast"
	"github.com/holdfast-lock/holdfast/integration/faultproxy"
	"github.com/holdfast-lock/holdfast/integration/testserver"
	"github.com/holdfast-lock/holdfast/store"
)

// Member is one server of a [Cluster].
type Member struct {
	*testserver.Process
	Addr    string
	Leads   func() bool
	Serving func() error
}

// Cluster is three running servers. Its tests disturb them, so they run one at a time.
type Cluster struct {
	Members []Member
	// Election is how long they take to give up a frozen leader.
	Election time.Duration
	// Open returns a store that connects to addrs.
	Open func(t *testing.T, addrs ...string) store.Store
}

// Run tests that a majority of the members is enough.
func (c Cluster) Run(t *testing.T) {
	t.Run("FrozenFollower", func(t *testing.T) { c.frozenMember(t, false) })
	t.Run("MovedAddress", c.movedAddress)
	t.Run("FrozenLeader", func(t *testing.T) { c.frozenMember(t, true) })
}

func (c Cluster) addrs() (addrs []string) {
	for _, m := range c.Members {
		addrs = append(addrs, m.Addr)
	}
	return addrs
}

// Find waits until every member serves, and returns the leader or a follower.
func (c Cluster) Find(t *testing.T, leader bool) (found Member) {
	testserver.Await(t, "a whole cluster", func() error {
		err := errors.New("no member has that role")
		for _, m := range c.Members {
			if err := m.Serving(); err != nil {
				return err
			}
			if m.Leads() == leader {
				found, err = m, nil
			}
		}
		return err
	})
	return found
}

func (c Cluster) frozenMember(t *testing.T, leader bool) {
	// A client picks a member by chance, so the others refuse it until it has the victim.
	victim := c.Find(t, leader)
	addrs, others := []string{victim.Addr}, []*faultproxy.Proxy{}
	for _, m := range c.Members {
		if m.Addr != victim.Addr {
			proxy := faultproxy.Start(t, m.Addr)
			proxy.Refuse()
			addrs, others = append(addrs, proxy.Addr), append(others, proxy)
		}
	}
	ttl := 15 * time.Second
	if leader {
		ttl += c.Election * 3 / 2 // a third of the TTL may have passed already
	}
	running := Client(t, c.Open(t, addrs...), holdfast.TTL(ttl))
	held := Lock(t, running, Name())
	for _, proxy := range others {
		proxy.Heal()
	}
	victim.Freeze()
	defer victim.Thaw()

	// Finding out may cost the client some attempts, but only once.
	require.NoError(t, Lock(t, running, Name()).Unlock(t.Context()))
	for range 10 {
		for _, client := range []*holdfast.Client{running, Client(t, c.Open(t, c.addrs()...))} {
			lease, err := client.TryLock(t.Context(), Name())
			require.NoError(t, err)
			require.NoError(t, lease.Unlock(t.Context()))
		}
	}
	AwaitRenewal(t, held)
	RequireBusy(t, Client(t, c.Open(t, c.addrs()...)), held.Name())
}

// movedAddress has one address, as behind a load balancer, whose connections go
// silent when it moves to another member.
func (c Cluster) movedAddress(t *testing.T) {
	c.Find(t, true)
	address := faultproxy.Start(t, c.Members[0].Addr)
	client := Client(t, c.Open(t, address.Addr), holdfast.TTL(10*time.Second))
	held := Lock(t, client, Name())
	address.Move(c.Members[1].Addr)
	AwaitRenewal(t, held)
	require.NoError(t, held.Unlock(t.Context()))
	require.Greater(t, Lock(t, client, held.Name()).Fence(), held.Fence())
}

// AwaitRenewal fails if the lease is lost first.
func AwaitRenewal(t *testing.T, lease *holdfast.Lease) {
	t.Helper()
	before := lease.Until()
	testserver.Await(t, "a renewal", func() error {
		require.NoError(t, context.Cause(lease.Context()))
		if !lease.Until().After(before) {
			return errors.New("none yet")
		}
		return nil
	})
}
