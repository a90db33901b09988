package main

import (
	"time"

	"github.com/holdfast-lock/holdfast"
	"github.com/holdfast-lock/holdfast/integration/testserver"
)

// redisLoad is a load, and the least ratios to the best peer that it should show.
type redisLoad struct {
	lockLoad
	updateGoal, distantUpdateGoal float64
}

// The goal in each lockLoad is for lock and unlock alone, on loopback.
var redisLoads = []redisLoad{
	{lockLoad{name: "1 goroutine, distinct names", clients: 1, goroutines: 1, goal: 0.95}, 1.5, 1.9},
	{lockLoad{name: "12 goroutines, distinct names", clients: 1, goroutines: 12, goal: 1.3}, 2, 1.8},
	{lockLoad{name: "80 goroutines, distinct names", clients: 1, goroutines: 80, goal: 2.5}, 3, 2},
	{lockLoad{name: "300 goroutines, distinct names", clients: 1, goroutines: 300, goal: 3}, 4, 2},
	{lockLoad{name: "4 clients x 24 goroutines, 20 names", clients: 4, goroutines: 24, names: 20, goal: 3}, 3, 3},
	{lockLoad{name: "4 clients x 12 goroutines, one name", clients: 4, goroutines: 12, names: 1, goal: 20}, 20, 20},
	{lockLoad{name: "8 clients, one name held 1 ms", clients: 8, goroutines: 1, names: 1, hold: time.Millisecond, goal: 1, waitGoal: 8}, 0, 0},
}

func (s *session) nearRedis() { s.lockAndUnlock(testserver.Redis(s).Addr, true) }

func (s *session) distantRedis() { s.lockAndUnlock(s.distantServer(), false) }

// distantServer returns the address of a Redis with 1 ms of round trip.
func (s *session) distantServer() string { return s.distant(testserver.Redis(s).Addr) }

func (s *session) lockAndUnlock(addr string, withGoals bool) {
	dial := dialServer(addr)
	for _, load := range redisLoads {
		libraries := []library{holdfastOnRedis("holdfast", dial)}
		if load.names == 1 && load.goroutines > 1 {
			libraries = append(libraries, holdfastOnRedis("holdfast, StrictOrder", dial, holdfast.StrictOrder()))
		}
		if !withGoals {
			load.goal, load.waitGoal = 0, 0
		}
		s.compareLocks(load.lockLoad, append(libraries, s.redisPeers(addr, dial)...)...)
	}
}
