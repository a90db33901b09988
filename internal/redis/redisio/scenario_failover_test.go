package redisio

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-lock/holdfast"
	"github.com/holdfast-lock/holdfast/internal/redis/trust"
)

// The deposed primary has not restarted or been a replica, so its INFO shows no new epoch.
func TestADeposedPrimaryThatTakesOverAgainBeginsAGrace(t *testing.T) {
	for how, takeOver := range map[string]func(scenario){
		"Sentinel fails back":          func(s scenario) { s.name(s.first, s.voters...) },
		"its successor is its replica": func(s scenario) { s.demote(s.second, s.first); s.attach(s.second).onlineFrom = time.Time{} },
	} {
		for _, knowsIt := range []bool{false, true} {
			t.Run(fmt.Sprint(how, "/a client that has used it: ", knowsIt), func(t *testing.T) {
				play(t, watchedBySentinels, func(s scenario) { deposeAndReturn(s, knowsIt, takeOver) })
			})
		}
	}
}

func deposeAndReturn(s scenario, knowsIt bool, takeOver func(scenario)) {
	holder := s.client()
	s.change(func() { s.setup.topology = dialing(s.first.address) })
	rival := s.client()
	require.Equal(s, trust.Full, s.trustOf(s.client()))
	time.Sleep(time.Second)
	if knowsIt {
		require.Equal(s, trust.Full, s.trustOf(rival))
		time.Sleep(2 * simStep)
	}
	s.change(func() {
		s.promote(s.second)
		s.name(s.second, s.voters...)
	})
	held := s.lock(holder, "0")
	s.change(func() {
		s.sever([]*host{holder.host}, s.hosts)
		takeOver(s)
	})
	time.Sleep(3 * simStep)
	_, err := rival.Lock(context.Background(), "0", holdfast.Wait(0))
	for tries := 1; err != nil; tries++ {
		require.Less(s, tries, 5, err)
		_, err = rival.TryLock(context.Background(), "0")
	}
	require.Negative(s, time.Until(held.Until()), "a second holder")
}

// The first primary still has the replication id that the second began from. Only its
// later writes make it resync, and so show that it has been a primary meanwhile.
func TestAPromotedPrimaryThatIsDeposedAndTakesOverAgainBeginsAGrace(t *testing.T) {
	play(t, watchedBySentinels, func(s scenario) {
		s.trustOf(s.client())
		time.Sleep(2 * simStep)
		s.change(func() {
			s.promote(s.second)
			s.name(s.second, s.voters...)
		})
		s.trustOf(s.client())

		s.change(func() { s.name(s.first, s.voters...) })
		holder := s.client()
		held := s.lock(holder, "0")
		s.change(func() {
			s.sever([]*host{holder.host}, s.hosts)
			s.demote(s.first, s.second)
			s.attach(s.first).onlineFrom = time.Time{}
			s.name(s.second, s.voters...)
		})
		time.Sleep(3 * simStep)
		s.lock(s.client(), "0")
		require.Negative(s, time.Until(held.Until()), "a second holder")
	})
}

// The holder learns of the failover late, from a heartbeat that times out, while
// another client has begun the grace at once.
func TestLeasesOutliveAPrimaryThatHangs(t *testing.T) {
	for _, setup := range []setup{managed, watchedBySentinels, hiddenSentinels.reaching(failoverAddr), clustered} {
		t.Run(setup.name, func(t *testing.T) {
			setup.skipIfTooSlow(t)
			for seed := range uint64(60) {
				playSeed(t, setup, seed, func(s scenario) {
					s.trustOf(s.client()) // the first client of a server has other reasons to find its Sentinels
					held, err := s.client().TryLock(context.Background(), "0", holdfast.TTL(time.Minute))
					require.NoError(s, err)
					var before, during time.Duration
					s.change(func() { before, during = s.between(4*time.Second, 5*time.Second), s.between(1, 3*time.Second) })
					time.Sleep(before)
					s.change(func() { s.freeze(s.first) })
					time.Sleep(during)
					s.change(func() {
						s.promote(s.second)
						s.name(s.second, append([]*simNode{s.second}, s.voters...)...)
					})
					if setup.sentinels {
						s.change(func() { s.setup.topology = askingSentinels })
					}
					s.trustOf(s.client())
					time.Sleep(trust.DefaultGrace)
					require.NoError(s, context.Cause(held.Context()), "seed %d", seed)
				})
			}
		})
	}
}

func TestABackupToolChangesNoTrust(t *testing.T) {
	for kind, silent := range map[string]int{"it acknowledges": 0, "it is silent": 1} {
		t.Run(kind, func(t *testing.T) {
			play(t, managed, func(s scenario) {
				c := s.client()
				require.Equal(s, trust.Full, s.trustOf(c))
				s.change(func() { s.first.tools, s.first.silentTools = 1, silent })
				for range 8 {
					began := time.Now()
					require.Equal(s, trust.Full, s.trustOf(c))
					require.Less(s, time.Since(began), longestLeaseWait/2)
					time.Sleep(time.Second)
				}
				s.change(func() { s.freeze(s.second) })
				require.Equal(s, trust.Short, s.trustOf(c))
			})
		})
	}
}

func TestALongLeaseRegainsFullTrustSoonAfterTheReplicaIsBack(t *testing.T) {
	play(t, managed, func(s scenario) {
		c := s.client()
		require.Equal(s, trust.Full, s.trustOf(c))
		var thaw func()
		s.change(func() { thaw = s.freeze(s.second) })
		held, err := c.TryLock(context.Background(), "0", holdfast.TTL(time.Hour))
		require.NoError(s, err)
		require.Less(s, time.Until(held.Until()), trust.DefaultGrace)
		s.change(thaw)
		time.Sleep(11 * time.Second)
		require.Greater(s, time.Until(held.Until()), time.Hour/2)
	})
}

func TestASearchForSentinelsServesTheNextCallerIfItsOwnHasLeft(t *testing.T) {
	play(t, hiddenSentinels.reaching(failoverAddr), func(s scenario) {
		var client *host
		s.change(func() { client = s.newHost("client") })
		locks := s.newStore(client)
		defer func() { require.NoError(s, locks.Close()) }()
		primary := locks.deployment.topology.(*address)

		left, leave := context.WithCancel(s.Context())
		leave()
		_, err := primary.askSentinels(left)
		require.ErrorIs(s, err, context.Canceled)
		time.Sleep(helloTimeout)

		// Another search would hear nothing.
		s.change(func() { s.sever([]*host{client}, []*host{s.first.host}) })
		_, err = primary.askSentinels(s.Context())
		require.NoError(s, err)
	})
}
