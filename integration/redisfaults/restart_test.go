package redisfaults_test

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-lock/holdfast"
	"github.com/holdfast-lock/holdfast/integration/contest"
	"github.com/holdfast-lock/holdfast/integration/redisproxy"
	"github.com/holdfast-lock/holdfast/integration/testserver"
	"github.com/holdfast-lock/holdfast/redisstore"
)

func TestAQuickRestartGivesNoSecondHolder(t *testing.T) {
	t.Parallel()
	for k, replicas := range map[kind]int{oneAddress: 0, sentinel: 2, failoverClient: 2, cluster: 1} {
		t.Run(string(k), func(t *testing.T) {
			d := deploy(t, k, replicas)
			names, rival := d.names("n", 50), d.client()
			d.Hold(d.client(), names)
			d.Challenge(rival, names)
			d.group.Primary.RestartEmpty()
			d.AwaitHolder(names, rival)
		})
	}
}

func TestARestartFromASnapshotKeepsOnlyWhatWasSaved(t *testing.T) {
	d := deploy(t, oneAddress, 0)
	saved, unsaved := d.names("saved", 25), d.names("unsaved", 25)
	holder, rival := d.client(), d.client()
	d.Hold(holder, saved)
	d.group.Primary.Snapshot()
	d.Hold(holder, unsaved)
	d.group.Primary.Restart()
	d.Challenge(rival, slices.Concat(saved, unsaved))
	d.AwaitHolder(unsaved, rival)
	holdFor(time.Second)
	d.RequireKept(saved)
}

// The snapshot brings back a holder that has since been replaced. A release of
// that one must not hand the name to a waiter while the later holder is unaware.
func TestAReleaseHandsNothingOverDuringTheGrace(t *testing.T) {
	d := deploy(t, oneAddress, 0)
	holder, waiter := d.client(), d.client()
	lease, err := holder.Lock(t.Context(), "x")
	require.NoError(t, err)
	granted := make(chan time.Time, 1)
	go func() {
		if _, err := waiter.Lock(t.Context(), "x"); err == nil {
			granted <- time.Now()
		}
		close(granted)
	}()
	require.Eventually(t, func() bool {
		entry, _ := holder.Inspect(t.Context(), "x")
		return len(entry.Waiters) == 1
	}, time.Minute, 10*time.Millisecond)

	d.group.Primary.Snapshot()
	killed := time.Now()
	d.group.Primary.Restart()
	_ = lease.Unlock(t.Context()) // if it fails, it is repeated in the background
	require.GreaterOrEqual(t, (<-granted).Sub(killed), grace)
}

func TestOnlyAYoungServerIsWaitedFor(t *testing.T) {
	t.Parallel()
	started := time.Now()
	young, old := testserver.Redis(t), testserver.Redis(t)
	firstGrant := func(server *testserver.RedisServer) time.Time {
		_, err := contest.Client(t, redisstore.New(server.Client())).TryLock(t.Context(), "x")
		require.NoError(t, err, "even a try waits out the grace")
		return time.Now()
	}
	require.GreaterOrEqual(t, firstGrant(young).Sub(started), grace)

	holdFor(3 * time.Second)
	asked := time.Now()
	require.Less(t, firstGrant(old).Sub(asked), grace)
}

// A promoted replica has a long uptime, and Redis does not say when it was promoted.
func TestAProviderPromotesAStaleReplica(t *testing.T) {
	t.Parallel()
	// The holder's open connections stay with the old primary, which may keep running.
	keepRunning := func(*testserver.RedisNode) {}
	t.Run("ElastiCache", func(t *testing.T) { promoteBehind(t, redisproxy.ElastiCache, keepRunning) })
	t.Run("Enterprise", func(t *testing.T) { promoteBehind(t, redisproxy.Enterprise, keepRunning) })
	t.Run("the old primary hangs", func(t *testing.T) { promoteBehind(t, redisproxy.ElastiCache, (*testserver.RedisNode).Freeze) })
}

func promoteBehind(t *testing.T, rules redisproxy.Rules, retire func(*testserver.RedisNode)) {
	d := deploy(t, oneAddress, 1)
	old, replica := d.group.Primary, d.group.Replicas[0]
	address := redisproxy.Start(t, rules, old.RedisServer)
	holder, rival := contest.Client(t, redisstore.New(address.Client())), contest.Client(t, redisstore.New(address.Client()))
	replicated, missed := d.names("replicated", 20), d.names("missed", 20)
	d.Hold(holder, replicated)
	holdFor(2 * time.Second) // until the replica is older than the grace
	d.network.Partition(testserver.Drop, replica)
	d.Hold(holder, missed, holdfast.TTL(time.Minute))

	retire(old)
	d.group.Promote(replica)
	d.network.Heal()
	address.Redirect(replica.RedisServer)
	d.Challenge(rival, slices.Concat(replicated, missed))
	d.AwaitHolder(missed, rival)
	d.RequireKept(replicated)
}

// The heartbeat must not go on watching only the node that the slot has left.
func TestASlotMovesAndItsNewOwnerRestarts(t *testing.T) {
	d := deploy(t, cluster, 0)
	names, rival, heir := d.names("n", 1), d.client(), d.cluster.Shards[1]
	d.Hold(d.client(), names)
	d.cluster.BeginMigration(slotOf(names[0]), heir).Finish()
	heir.Primary.Do("cluster", "saveconfig")
	heir.Primary.RestartEmpty()
	d.Challenge(rival, names)
	d.AwaitHolder(names, rival)
}

func TestAFailedSnapshotIsNamed(t *testing.T) {
	d := deploy(t, oneAddress, 0)
	client := d.client(holdfast.TTL(grace))
	lease, err := client.Lock(t.Context(), "x")
	require.NoError(t, err)
	mend := d.group.Primary.FailSnapshots()
	_, err = client.TryLock(t.Context(), "y")
	require.ErrorIs(t, err, holdfast.ErrUnavailable)
	require.ErrorContains(t, err, "MISCONF")
	<-lease.Context().Done()
	require.ErrorContains(t, lease.Unlock(t.Context()), "MISCONF")

	mend()
	d.Hold(client, []string{"y"})
}

// A flush takes the marker too, and leaves the uptime.
func TestANewClientWaitsAfterAFlush(t *testing.T) {
	d := deploy(t, oneAddress, 0)
	host, names := d.network.Host(), d.names("n", 10)
	d.Hold(contest.Client(t, d.storeOn(host)), names)
	holdFor(grace) // until the server is too old to have restarted
	d.network.Partition(testserver.Drop, host)
	d.group.Primary.Do("flushall")
	rival := d.client()
	d.Challenge(rival, names)
	holdFor(time.Second / 2)
	d.network.Heal()
	d.AwaitHolder(names, rival)
}

func TestHoldersHearOfAFlushOfAClusterNode(t *testing.T) {
	d := deploy(t, cluster, 0)
	lease, err := d.client().Lock(t.Context(), d.name("n"), holdfast.TTL(time.Hour))
	require.NoError(t, err)
	d.group.Primary.Do("flushall")
	require.Eventually(t, func() bool { return lease.Context().Err() != nil }, 5*grace, 10*time.Millisecond)
}
