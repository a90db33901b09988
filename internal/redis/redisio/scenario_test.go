package redisio

import (
	"context"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-lock/holdfast"
	"github.com/holdfast-lock/holdfast/internal/redis/trust"
)

// scenario is the simulation's world with one replica, in which nothing fails
// over by itself. It shows what takes real servers minutes, or exact timing.
type scenario struct {
	*testing.T
	*world
	first, second *simNode
}

func play(t *testing.T, s setup, story func(scenario)) { playSeed(t, s, 0, story) }

func playSeed(t *testing.T, s setup, seed uint64, story func(scenario)) {
	s.replicas, s.supervise = 1, func(*world) {}
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(seed, s)
		go w.run(t.Context().Done())
		t.Cleanup(func() { time.Sleep(time.Minute) })
		story(scenario{t, w, w.nodes[0], w.nodes[1]})
	})
}

// reaching returns s with clients that are given one address.
func (s setup) reaching(address string) setup {
	s.topology = dialing(address)
	return s
}

type simClient struct {
	*holdfast.Client
	*host
}

func (s scenario) client() (c simClient) {
	s.change(func() { c.host = s.newHost("client") })
	c.Client = holdfast.New(s.newStore(c.host), holdfast.TTL(simTTL), holdfast.Logger(slog.New(slog.DiscardHandler)))
	s.Cleanup(func() { _ = c.Close() })
	return c
}

func (s scenario) lock(c simClient, name string) *holdfast.Lease {
	s.Helper()
	var lease *holdfast.Lease
	var err error
	for range 3 { // the first may meet a broken connection
		if lease, err = c.TryLock(context.Background(), name); err == nil {
			break
		}
	}
	require.NoError(s, err)
	return lease
}

// trustOf takes a lock for a moment, and returns how far it is trusted.
func (s scenario) trustOf(c simClient) trust.Level {
	s.Helper()
	lease := s.lock(c, "1")
	defer func() { require.NoError(s, lease.Unlock(context.Background())) }()
	if time.Until(lease.Until()) > trust.DefaultGrace {
		return trust.Full
	}
	return trust.Short
}

func (s scenario) refuses(c simClient) {
	s.Helper()
	_, err := c.TryLock(context.Background(), "1")
	require.ErrorIs(s, err, holdfast.ErrUnavailable)
}

// replaceFirst kills the primary, and makes everyone name the replica.
func (s scenario) replaceFirst() {
	time.Sleep(2 * simStep) // for the last release to be replicated
	s.change(func() {
		s.stop(s.first, nil)
		s.promote(s.second)
		s.name(s.second, s.servers()...)
	})
}

// name makes nodes take primary for the winner of the next failover.
func (s scenario) name(primary *simNode, nodes ...*simNode) {
	s.configEpoch++
	s.advertised = primary
	for _, n := range nodes {
		n.belief = belief{primary: primary, primaryRunID: primary.runID, configEpoch: s.configEpoch}
	}
}

func TestAMissingReplicaIsForgottenAfterMinutesOfConfirmations(t *testing.T) {
	for _, setup := range []setup{managed, clustered, watchedBySentinels} {
		t.Run(setup.name, func(t *testing.T) {
			setup.skipIfTooSlow(t)
			play(t, setup, func(s scenario) {
				c := s.client()
				held := s.lock(c, "0")
				s.change(func() { s.stop(s.second, nil) })
				time.Sleep(trust.ForgetAfter - 10*time.Second)
				require.Equal(s, trust.Short, s.trustOf(c))
				time.Sleep(20 * time.Second)
				// A replica that is still listed can still be promoted.
				want := trust.Short
				if setup.voters == 0 {
					want = trust.Full
				}
				require.Equal(s, want, s.trustOf(c))
				require.Equal(s, want, s.trustOf(s.client()))
				require.NoError(s, held.Context().Err())
			})
		})
	}
}

// The replica that is missing may be the new primary.
func TestAMissingReplicaIsNeverForgottenWithoutConfirmations(t *testing.T) {
	play(t, hiddenSentinels.reaching(balancerAddress), func(s scenario) {
		c := s.client()
		require.Equal(s, trust.Full, s.trustOf(c))
		s.change(func() {
			s.sever([]*host{c.host, s.first.host}, []*host{s.second.host, s.voters[0].host, s.voters[1].host, s.voters[2].host})
		})
		for began := time.Now(); time.Since(began) < 3*trust.ForgetAfter; time.Sleep(20 * time.Second) {
			s.refuses(c)
		}
	})
}

// The old primary may come back as a stale replica, and be promoted.
func TestAPromotedServerIsNotTakenForOneWithoutReplicas(t *testing.T) {
	for _, setup := range []setup{managed, clustered, watchedBySentinels, hiddenSentinels.reaching(failoverAddr)} {
		t.Run(setup.name, func(t *testing.T) {
			play(t, setup, func(s scenario) {
				require.Equal(s, trust.Full, s.trustOf(s.client()))
				s.replaceFirst()
				require.Equal(s, trust.Short, s.trustOf(s.client()))
			})
		})
	}
}

func TestAClusterNodeThatIsPromotedEmptyExpectsItsPredecessor(t *testing.T) {
	play(t, clustered, func(s scenario) {
		s.change(func() { s.sever([]*host{s.first.host}, []*host{s.second.host}) })
		s.replaceFirst()
		require.Equal(s, trust.Short, s.trustOf(s.client()))
	})
}

// The deposed primary is listed as a primary without slots, and no marker remembers it.
// It can still come back as a replica and be promoted.
func TestAPromotedClusterNodeThatRestartsEmptyExpectsItsPredecessor(t *testing.T) {
	play(t, clustered, func(s scenario) {
		s.replaceFirst()
		s.change(func() { s.restart(s.second, dataset{}) })
		require.Equal(s, trust.Short, s.trustOf(s.client()))
	})
}

func TestHiddenSentinelsAreAskedForReplicasThatAnEmptyServerHasForgotten(t *testing.T) {
	play(t, hiddenSentinels.reaching(failoverAddr), func(s scenario) {
		s.change(func() {
			s.stop(s.second, nil)
			s.restart(s.first, dataset{})
			s.name(s.first, s.voters...)
		})
		require.Equal(s, trust.Short, s.trustOf(s.client()))
	})
}

func TestNothingIsGrantedOnAViewFromJustAfterARestart(t *testing.T) {
	play(t, managed, func(s scenario) {
		var heal func()
		s.change(func() {
			heal = s.sever([]*host{s.first.host}, []*host{s.second.host})
			s.restart(s.first, dataset{})
		})
		d := s.newStore(s.client().host).deployment
		defer d.Close()
		c, err := d.topology.(*address).server.pool.get(s.Context())
		require.NoError(s, err)
		expected := func() int {
			v, err := d.topology.(*address).server.viewOn(s.Context(), c)
			require.NoError(s, err)
			return v.expected
		}
		require.Zero(s, expected())
		s.change(heal)
		time.Sleep(trust.DefaultGrace)
		require.Equal(s, 1, expected())
	})
}

func TestLeasesOutliveAFailoverBeforeTheSentinelsKnowTheRunID(t *testing.T) {
	play(t, hiddenSentinels.reaching(failoverAddr), func(s scenario) {
		held := s.lock(s.client(), "0")
		s.replaceFirst()
		s.change(func() {
			for _, voter := range s.voters {
				voter.primaryRunID = ""
			}
		})
		time.Sleep(simTTL)
		require.NoError(s, held.Context().Err())
	})
}

func TestLocksGoOnAfterAFailoverBySentinelsWithAPassword(t *testing.T) {
	play(t, hiddenSentinels.reaching(failoverAddr), func(s scenario) {
		s.change(func() { s.sentinelPassword = true })
		require.Equal(s, trust.Full, s.trustOf(s.client()))
		s.replaceFirst()
		s.trustOf(s.client())
	})
}

// Two of three primaries name each of the rivals, but only with the rival's own vote.
func TestAClusterPromotionNeedsTheVotesOfTheOthers(t *testing.T) {
	play(t, clustered, func(s scenario) {
		old, rival := s.client(), s.client()
		require.Equal(s, trust.Full, s.trustOf(old))
		s.change(func() {
			s.sever([]*host{old.host, s.first.host, s.voters[0].host}, []*host{rival.host, s.second.host, s.voters[1].host})
			s.promote(s.second)
			s.name(s.second, s.second, s.voters[1])
		})
		held := s.lock(old, "1")
		s.refuses(rival)
		require.NoError(s, held.Context().Err())
	})
}

// A client that cannot reach the Sentinels must not begin the grace for the others.
func TestNoGraceBeginsWhileTheSentinelsNameTheOldPrimary(t *testing.T) {
	play(t, watchedBySentinels, func(s scenario) {
		require.Equal(s, trust.Full, s.trustOf(s.client()))
		time.Sleep(time.Second)
		s.change(func() { s.setup.topology = dialing(s.second.address) })
		c := s.client()
		s.change(func() {
			s.promote(s.second)
			s.disconnect(s.second)
			s.sever([]*host{c.host}, []*host{s.voters[0].host, s.voters[1].host, s.voters[2].host})
		})
		s.refuses(c)
		s.change(func() { require.Equal(s, s.first.runID, trust.ParseMarker(s.second.data.marker).RunID) })
	})
}

func TestHoldersHearOfARestartAlthoughTheSentinelsAreSilent(t *testing.T) {
	play(t, watchedBySentinels, func(s scenario) {
		held := s.lock(s.client(), "0")
		time.Sleep(3500 * time.Millisecond) // just past a renewal
		s.change(func() {
			for _, voter := range s.voters {
				s.freeze(voter)
			}
			s.stop(s.first, func() dataset { return dataset{} })()
		})
		time.Sleep(time.Second)
		require.Less(s, time.Until(held.Until()), trust.DefaultGrace-time.Second)
	})
}
