package faultrun

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/holdfast-lock/holdfast/internal/testserver"
)

const redlockTTL = 3 * time.Second

func init() {
	register(Topology{Name: "redlock", TTL: redlockTTL, Start: func(t testserver.TB) Deployment {
		var nodes redlockNodes
		for range 5 {
			nodes = append(nodes, testserver.Redis(t))
		}
		awaitMaturity()
		return nodes
	}})
}

// redlockNodes keep no data through a crash.
type redlockNodes []*testserver.RedisServer

// awaitMaturity returns once the nodes that have just started count towards a
// majority. Until then they use up the two failures that five nodes survive.
func awaitMaturity() { time.Sleep(redlockTTL + time.Second) }

func (nodes redlockNodes) URL() string {
	var addrs []string
	for _, node := range nodes {
		addrs = append(addrs, node.Addr)
	}
	return fmt.Sprintf("redlock://%s?max_ttl=%v", strings.Join(addrs, ","), redlockTTL)
}

func (nodes redlockNodes) Faults() []Fault {
	nothing := func(*testserver.Process) {}
	return []Fault{
		nodes.strikeTwo("kill-two", (*testserver.Process).Kill, (*testserver.Process).Restart, awaitMaturity),
		nodes.strikeTwo("freeze-two", (*testserver.Process).Freeze, (*testserver.Process).Thaw, func() {}),
		nodes.strikeTwo("restart-two", (*testserver.Process).Restart, nothing, awaitMaturity),
	}
}

func (nodes redlockNodes) strikeTwo(name string, strike, heal func(*testserver.Process), settle func()) Fault {
	return Fault{Name: name, Strike: func(r *rand.Rand) func() {
		victims := r.Perm(len(nodes))[:2]
		for _, i := range victims {
			strike(nodes[i].Process)
		}
		return func() {
			for _, i := range victims {
				heal(nodes[i].Process)
			}
			settle()
		}
	}}
}
