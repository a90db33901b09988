package redisfaults_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-lock/holdfast"
	"github.com/holdfast-lock/holdfast/integration/contest"
	"github.com/holdfast-lock/holdfast/integration/testserver"
	"github.com/holdfast-lock/holdfast/redisstore"
)

func TestOnlyTheMajoritysSideOfAPartitionGrants(t *testing.T) {
	t.Parallel()
	for _, k := range []kind{sentinel, cluster} {
		for _, outage := range []testserver.Outage{testserver.Drop, testserver.Reset} {
			t.Run(fmt.Sprint(k, "/", outage), func(t *testing.T) { partitionThePrimary(deploy(t, k, 2), outage) })
		}
	}
}

// partitionThePrimary leaves it with one of its two replicas and a client.
func partitionThePrimary(d *deployment, outage testserver.Outage) {
	host := d.network.Host()
	cutOff, rival := contest.Client(d, d.storeOn(host), holdfast.TTL(briefTTL)), d.client()
	before, during := d.names("before", 10), d.names("during", 10)
	d.Hold(cutOff, before)

	absent := []*testserver.RedisNode{d.group.Primary, d.group.Replicas[0]}
	if d.sentinel != nil {
		absent = append(absent, d.sentinel.Sentinels[0])
	}
	side := []testserver.Machine{host}
	for _, node := range absent {
		side = append(side, node)
	}
	d.network.Partition(outage, side...)
	began := time.Now()
	all := slices.Concat(before, during)
	d.Challenge(cutOff, all)
	d.awaitFailover(absent...)
	d.Challenge(rival, all)
	d.AwaitHolder(all, rival)

	holdFor(8*time.Second - time.Since(began)) // long enough to give up on a replica
	_, err := cutOff.TryLock(d.Context(), d.name("other"))
	require.ErrorIs(d, err, holdfast.ErrUnavailable)
}

// Only the Sentinel that leads a failover knows of it at first. The others go on
// confirming the old primary, so the new one must not grant yet.
func TestAPromotionThatMostSentinelsHaveNotHeardOf(t *testing.T) {
	d := deploy(t, sentinel, 2)
	leader, promoted := d.sentinel.Sentinels[0], d.group.Replicas[0]
	holder, names := d.client(), d.names("n", 10)
	d.Hold(holder, d.names("warm-up", 1))
	d.network.Sever(testserver.Reset, []testserver.Machine{leader, promoted},
		[]testserver.Machine{d.sentinel.Sentinels[1], d.sentinel.Sentinels[2], d.group.Primary, d.group.Replicas[1]})
	d.Hold(holder, names)
	leader.Do("sentinel", "failover", testserver.SentinelName)
	require.Eventually(t, func() bool {
		return promoted.Admin.InfoMap(t.Context(), "replication").Item("Replication", "role") == "master"
	}, time.Minute, 10*time.Millisecond)

	misled := contest.Client(t, redisstore.NewFailover(&redis.FailoverOptions{MasterName: testserver.SentinelName, SentinelAddrs: []string{leader.Addr}}))
	direct := contest.Client(t, redisstore.New(promoted.Client()))
	d.Challenge(misled, names)
	d.Challenge(direct, names)
	holdFor(2 * grace)

	d.network.Heal()
	d.AwaitHolder(names, misled, direct)
}

func TestAFailoverCostsNoLease(t *testing.T) {
	onEach(t, []kind{sentinel, failoverClient, cluster}, 1, func(d *deployment) {
		old, holder, names := d.group.Primary, d.client(holdfast.TTL(2*time.Minute)), d.names("n", 20)
		d.Hold(holder, names)
		old.Freeze()
		d.awaitFailover(old)
		d.Hold(d.client(), d.names("afterwards", 1))
		holdFor(time.Second)
		d.RequireKept(names)
	})
}

// After a forced failover the old primary keeps its role, and takes writes, for seconds.
func TestHoldersLeaveADeposedPrimary(t *testing.T) {
	onEach(t, []kind{sentinel, failoverClient, cluster}, 2, func(d *deployment) {
		names := d.names("n", 20)
		d.Hold(d.client(holdfast.TTL(2*briefTTL)), names)
		d.Challenge(d.client(), names)
		if d.sentinel != nil {
			d.sentinel.FailOver()
		} else {
			d.cluster.FailOver(d.group, "takeover")
		}
		holdFor(2 * briefTTL)
		d.RequireKept(names)
	})
}

// The old primary has every replica again, and no id of its own has changed.
func TestTheSuccessorIsMadeAReplicaOfTheDeposedPrimary(t *testing.T) {
	d := deploy(t, sentinel, 1)
	old, host, names := d.group.Primary, d.network.Host(), d.names("n", 10)
	d.Hold(d.client(), d.names("warm-up", 1))
	d.sentinel.FailOver()
	var sentinels []testserver.Machine
	for _, node := range d.sentinel.Sentinels {
		sentinels = append(sentinels, node)
	}
	d.network.Sever(testserver.Reset, []testserver.Machine{old}, sentinels) // or they would make it a replica
	d.Hold(contest.Client(t, d.storeOn(host)), names)

	d.network.Partition(testserver.Drop, host)
	d.group.Primary.Do("replicaof", "127.0.0.1", old.Port)
	rival := contest.Client(t, redisstore.New(old.Client()))
	d.Challenge(rival, names)
	d.AwaitHolder(names, rival)
}

func TestWithoutAMajorityOfSentinelsEveryReplicaIsNeeded(t *testing.T) {
	d := deploy(t, sentinel, 2)
	host := d.network.Host()
	d.network.Sever(testserver.Reset, []testserver.Machine{host}, []testserver.Machine{d.sentinel.Sentinels[1], d.sentinel.Sentinels[2]})
	// With every replica, the Sentinels are needed only to begin an epoch.
	d.Hold(d.client(), d.names("first", 1))
	client := contest.Client(t, d.storeOn(host))
	d.Hold(client, d.names("replicated", 1))

	d.group.Replicas[0].Kill()
	_, err := client.Lock(t.Context(), "x", holdfast.Wait(8*time.Second))
	require.ErrorIs(t, err, holdfast.ErrUnavailable)
}

func TestSentinelsWithAPassword(t *testing.T) {
	d := deploy(t, sentinel, 2)
	for _, node := range d.sentinel.Sentinels {
		node.Do("acl", "setuser", "default", ">secret")
	}
	options := d.sentinel.Options()
	options.SentinelPassword = "secret"
	hiding := redis.NewFailoverClient(options)
	t.Cleanup(func() { _ = hiding.Close() })
	asking, blind := contest.Client(t, redisstore.NewFailover(options)), contest.Client(t, redisstore.New(hiding))
	d.Hold(blind, d.names("blind", 1))
	d.Hold(asking, d.names("asking", 1))

	d.group.Replicas[0].Kill()
	d.Hold(asking, d.names("confirmed", 1))
	_, err := blind.Lock(t.Context(), "x", holdfast.Wait(8*time.Second))
	require.ErrorIs(t, err, holdfast.ErrUnavailable, "it cannot ask the Sentinels, so it needs every replica")
	require.ErrorContains(t, err, "NewFailover")
}
