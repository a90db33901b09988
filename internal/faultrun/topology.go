package faultrun

import (
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/holdfast-lock/holdfast/internal/testserver"
)

// Topology is a kind of deployment. Each registers itself from a file of its own.
type Topology struct {
	Name string
	// Start starts the servers, which t stops at the end of the run.
	Start func(t testserver.TB) Deployment
	// TTL is the lease that clients ask for. The default is 3 s.
	TTL time.Duration
	// Unsafe marks a setting that the run must catch.
	Unsafe bool

	naive bool // clients use SET NX and DEL in place of holdfast
}

// Deployment is a topology's running servers.
type Deployment interface {
	// URL is what clients give to storeurl.Open.
	URL() string
	// Faults are what the servers can suffer. The run adds paused and killed clients.
	Faults() []Fault
}

// Fault is one kind of trouble. Faults strike one at a time.
type Fault struct {
	Name string
	// Strike causes the trouble, drawing every choice from r. Up to a TTL later
	// the run calls heal, which returns once the deployment is whole again.
	Strike func(r *rand.Rand) (heal func())
	// Failover marks a fault that replaces a primary.
	Failover bool
}

var topologies = map[string]Topology{}

func register(topology Topology) {
	if topology.TTL == 0 {
		topology.TTL = 3 * time.Second
	}
	topologies[topology.Name] = topology
}

// Topologies returns the names of all topologies, sorted.
func Topologies() []string { return slices.Sorted(maps.Keys(topologies)) }

func pick[T any](r *rand.Rand, from []T) T { return from[r.IntN(len(from))] }

// crash is the fault of killing one of the processes, and later restarting it.
func crash(name string, among func() []*testserver.Process) Fault {
	return Fault{Name: name, Strike: func(r *rand.Rand) func() {
		victim := pick(r, among())
		victim.Kill()
		return victim.Restart
	}}
}

// freeze is the fault of stopping one of the processes with its sockets open.
func freeze(name string, among func() []*testserver.Process) Fault {
	return Fault{Name: name, Strike: func(r *rand.Rand) func() {
		victim := pick(r, among())
		victim.Freeze()
		return victim.Thaw
	}}
}
