package faultrun

import (
	"math/rand/v2"

	"github.com/holdfast-lock/holdfast/internal/testserver"
)

func init() {
	register(Topology{Name: "sentinel", Start: func(t testserver.TB) Deployment {
		return sentinel{testserver.Sentinel(t, 2)}
	}})
	register(Topology{Name: "sentinel-no-acks", Unsafe: true, Start: func(t testserver.TB) Deployment {
		return unacknowledged{sentinel{testserver.Sentinel(t, 2)}}
	}})
}

// sentinel is a primary and two replicas under three Sentinels.
type sentinel struct{ *testserver.RedisSentinel }

func (s sentinel) Faults() []Fault {
	return append([]Fault{s.forceFailover()}, replicationFaults(s)...)
}

func (s sentinel) forceFailover() Fault {
	return Fault{Name: "force-failover", Failover: true, Strike: func(*rand.Rand) func() {
		s.FailOver()
		return s.Settle
	}}
}

func (s sentinel) pickGroup(*rand.Rand) *testserver.RedisGroup { return s.RedisGroup }

func (s sentinel) replace(*testserver.RedisGroup) {
	s.SetDownAfter(quickToSuspect)
	s.AwaitFailover()
	s.SetDownAfter(slowToSuspect)
}

// unacknowledged has its clients wait for no replica.
type unacknowledged struct{ sentinel }

func (u unacknowledged) URL() string { return u.sentinel.URL() + "?replicas=0" }

func (u unacknowledged) Faults() []Fault { return []Fault{u.forceFailover()} }
