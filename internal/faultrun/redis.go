package faultrun

import (
	"github.com/holdfast-lock/holdfast/internal/testserver"
)

func init() {
	register(Topology{Name: "redis", Start: func(t testserver.TB) Deployment {
		return loneRedis{testserver.Redis(t, "--appendonly", "yes", "--appendfsync", "always")}
	}})
	register(Topology{Name: "naive", Unsafe: true, naive: true, Start: func(t testserver.TB) Deployment {
		return faultless{loneRedis{testserver.Redis(t)}}
	}})
}

// loneRedis is one server that keeps its data through a crash.
type loneRedis struct{ server *testserver.RedisServer }

func (l loneRedis) URL() string { return "redis://" + l.server.Addr }

func (l loneRedis) Faults() []Fault {
	server := func() []*testserver.Process { return []*testserver.Process{l.server.Process} }
	return []Fault{crash("kill-server", server), freeze("freeze-server", server)}
}

// faultless leaves only the faults of clients.
type faultless struct{ Deployment }

func (faultless) Faults() []Fault { return nil }
