package faultrun

import (
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/holdfast-lock/holdfast/integration/testserver"
	"github.com/holdfast-lock/holdfast/internal/redis/trust"
)

// topology is a kind of deployment.
type topology struct {
	// start starts the servers, which t stops at the end of the run.
	start func(t testserver.TB) deployment
	// unsafe marks a setting that the run must catch.
	unsafe bool
	// naive has the clients use SET NX and DEL in place of holdfast.
	naive bool
	// durable marks a store that keeps its grants through all of its faults, so leases must survive them.
	durable bool
	// quietTTL, if set, is the lease on the quiet names.
	quietTTL time.Duration
	// without is a safety rule of the Redis store that the clients switch off.
	without trust.Rule
	// only, if set, names the faults that may strike.
	only []string
}

var topologies = map[string]topology{
	"redis":     {start: startRedis, quietTTL: longTTL},
	"sentinel":  {start: startSentinel, quietTTL: longTTL},
	"cluster":   {start: startCluster, quietTTL: longTTL},
	"redlock":   {start: startRedlock},
	"postgres":  {start: startPostgres, durable: true},
	"mariadb":   {start: startMariaDB, durable: true},
	"mysql":     {start: startMySQL, durable: true},
	"sqlite":    {start: startSQLite, durable: true},
	"zookeeper": {start: startZooKeeper, durable: true},
	"etcd":      {start: startEtcd, durable: true},

	"sentinel-noeviction": {start: startPlainSentinel, quietTTL: longTTL},

	"redis-no-heartbeat":      without(trust.Heartbeat, startRedis, "restart-empty"),
	"redis-no-grace":          without(trust.Grace, startRedis, "restart-unseen"),
	"sentinel-no-short-trust": without(trust.ShortTrust, startPlainSentinel, "lag-replica+partition-primary-drop"),
	"naive":                   {start: startFaultless, unsafe: true, naive: true},
}

// without is a topology whose clients break a rule, under the fault that it is for.
func without(rule trust.Rule, start func(testserver.TB) deployment, faultName string) topology {
	return topology{start: start, unsafe: true, quietTTL: longTTL, without: rule, only: []string{faultName}}
}

// deployment is a topology's running servers.
type deployment interface {
	// URL is what clients give to storeurl.Open.
	URL() string
	// faults are what the servers can suffer. The run adds paused and killed clients.
	faults() []fault
}

// partitioned is a deployment that gives each client a host of its own.
type partitioned interface {
	hostOf(client int) testserver.Host
}

// fault is one kind of trouble. Faults strike one at a time, unless [both] joins them.
type fault struct {
	name string
	// strike causes the trouble, drawing every choice from r. Up to a TTL later
	// the run calls heal, which returns once the deployment is whole again.
	strike func(r *rand.Rand) (heal func())
	// failover marks a fault that replaces a primary.
	failover bool
	// forgets marks a fault in which the store loses grants. That frees the names
	// of killed clients early.
	forgets bool
}

// both strikes second while first lasts.
func both(first, second fault) fault {
	return fault{
		name: first.name + "+" + second.name, failover: first.failover || second.failover, forgets: first.forgets || second.forgets,
		strike: func(r *rand.Rand) func() {
			healFirst := first.strike(r)
			time.Sleep(time.Second/2 + upTo(r, time.Second))
			healSecond := second.strike(r)
			return func() {
				healSecond()
				healFirst()
			}
		},
	}
}

// Topologies returns the names of all topologies, sorted.
func Topologies() []string { return slices.Sorted(maps.Keys(topologies)) }

func pick[T any](r *rand.Rand, from []T) T { return from[r.IntN(len(from))] }

// crash is the fault of killing one of the processes, and later restarting it.
func crash(name string, among func() []*testserver.Process) fault {
	return fault{name: name, strike: func(r *rand.Rand) func() {
		victim := pick(r, among())
		victim.Kill()
		return victim.Restart
	}}
}

// freeze is the fault of stopping one of the processes with its sockets open.
func freeze(name string, among func() []*testserver.Process) fault {
	return fault{name: name, strike: func(r *rand.Rand) func() {
		victim := pick(r, among())
		victim.Freeze()
		return victim.Thaw
	}}
}

// serverFaults are those of a server that stands alone.
func serverFaults(server *testserver.Process) []fault {
	it := func() []*testserver.Process { return []*testserver.Process{server} }
	return []fault{crash("kill-server", it), freeze("freeze-server", it)}
}
