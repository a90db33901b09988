package faultrun

import (
	"context"
	"math/rand/v2"
	"time"

	"github.com/holdfast-lock/holdfast/integration/testserver"
	"github.com/holdfast-lock/holdfast/internal/redis/redisio"
	"github.com/holdfast-lock/holdfast/internal/redis/redislocks"
)

// cluster is three primaries with two replicas each.
type cluster struct {
	redisNetwork
	*testserver.RedisCluster
	// elected is when each shard last had an election.
	elected map[*testserver.RedisGroup]time.Time
}

func startCluster(t testserver.TB) deployment {
	n := newRedisNetwork(t)
	return cluster{n, n.Cluster(3, 2, cache...), map[*testserver.RedisGroup]time.Time{}}
}

func (c cluster) faults() []fault {
	return append([]fault{
		{name: "force-failover", failover: true, strike: c.takeOver},
		{name: "reshard", strike: c.reshard},
		{name: "orderly-failover", failover: true, strike: c.handOver},
	}, replicationFaults(c.redisNetwork, c, true)...)
}

func slotOf(name string) int { return redisio.Slot(redislocks.DefaultPrefix + name) }

func (c cluster) pickGroup(r *rand.Rand) (*testserver.RedisGroup, string) {
	slot := slotOf(pick(r, busyNames))
	return c.Owner(slot), redisio.Tag(slot)
}

func (c cluster) takeOver(r *rand.Rand) (heal func()) {
	shard, _ := c.pickGroup(r)
	c.FailOver(shard, "takeover")
	return c.Settle
}

// handOver first lets the shard's last election be forgotten, which takes four
// node timeouts. Until then Redis holds no new one: the replica reuses its old
// votes and is deposed at once, or gets none, and the primary pauses writes for 5 s.
func (c cluster) handOver(r *rand.Rand) (heal func()) {
	shard, _ := c.pickGroup(r)
	time.Sleep(time.Until(c.elected[shard].Add(4 * quickToSuspect)))
	c.elect(shard, nil, func() { c.FailOver(shard) })
	return c.Settle
}

func (c cluster) minority(*rand.Rand) []*testserver.RedisNode { return nil }

func (c cluster) replace(shard *testserver.RedisGroup, absent ...*testserver.RedisNode) {
	c.elect(shard, absent, func() { c.AwaitFailover(shard) })
}

// elect shortens the node timeout for the length of an election. A primary that
// is absent keeps the long one, and so goes on taking writes.
func (c cluster) elect(shard *testserver.RedisGroup, absent []*testserver.RedisNode, election func()) {
	c.SetNodeTimeout(quickToSuspect, absent...)
	election()
	c.elected[shard] = time.Now()
	c.SetNodeTimeout(slowToSuspect, absent...)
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
			// A replica learns of the move only by gossip. If the old owner first raised
			// its config epoch, by taking in the next slot, Redis 7.0 would leave the
			// slot with it in that replica's map for good.
			c.Settle()
		}
	}
}
