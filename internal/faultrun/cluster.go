package faultrun

import (
	"context"
	"math/rand/v2"
	"time"

	"github.com/holdfast-lock/holdfast/internal/redisio"
	"github.com/holdfast-lock/holdfast/internal/testserver"
)

func init() {
	register(Topology{Name: "cluster", Start: func(t testserver.TB) Deployment {
		return cluster{testserver.Cluster(t, 3, 1)}
	}})
}

// cluster is three primaries with a replica each.
type cluster struct{ *testserver.RedisCluster }

func (c cluster) Faults() []Fault {
	failover := func(name string, how ...any) Fault {
		return Fault{Name: name, Failover: true, Strike: func(r *rand.Rand) func() {
			c.FailOver(c.pickGroup(r), how...)
			return c.Settle
		}}
	}
	return append([]Fault{
		failover("force-failover", "takeover"),
		{Name: "reshard", Strike: c.reshard},
		failover("orderly-failover"),
	}, replicationFaults(c)...)
}

func slotOf(name string) int { return redisio.Slot(keyPrefix + name) }

// pickGroup picks a shard whose trouble will show in the busy names.
func (c cluster) pickGroup(r *rand.Rand) *testserver.RedisGroup {
	return c.Owner(slotOf(pick(r, busyNames)))
}

func (c cluster) replace(shard *testserver.RedisGroup) {
	suspectAfter := func(d time.Duration, down *testserver.RedisNode) {
		for _, node := range c.Nodes() {
			if node != down {
				node.Do("config", "set", "cluster-node-timeout", d.Milliseconds())
			}
		}
	}
	old := shard.Primary
	suspectAfter(quickToSuspect, old)
	c.AwaitFailover(shard)
	suspectAfter(slowToSuspect, old)
}

// reshard leaves several slots half moved until it is healed.
func (c cluster) reshard(r *rand.Rand) (heal func()) {
	names := []string{pick(r, busyNames)}
	for _, i := range r.Perm(len(quietNames))[:len(quietNames)/4] {
		names = append(names, quietNames[i])
	}
	var migrations []*testserver.Migration
	for _, name := range names {
		slot := slotOf(name)
		from, to := c.Owner(slot), pick(r, c.Shards)
		for to == from {
			to = pick(r, c.Shards)
		}
		migration := c.BeginMigration(slot, to)
		migrations = append(migrations, migration)
		if keys := from.Primary.Admin.ClusterGetKeysInSlot(context.Background(), slot, 1+r.IntN(2)).Val(); len(keys) > 0 {
			migration.Move(keys...)
		}
	}
	return func() {
		for _, migration := range migrations {
			migration.Finish()
		}
		c.Settle()
	}
}
