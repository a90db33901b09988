package redisfaults_test

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-lock/holdfast"
	"github.com/holdfast-lock/holdfast/integration/contest"
	"github.com/holdfast-lock/holdfast/integration/testserver"
)

// rideOut checks that a fault costs no lease, and stops grants for less than the grace.
func rideOut(d *deployment, leases int, fault func()) {
	client, names := d.client(holdfast.TTL(briefTTL)), d.names("n", leases)
	d.Hold(client, names)
	pause := contest.LongestPause(d, client, d.name("busy"), func() {
		fault()
		holdFor(briefTTL + time.Second)
	})
	d.Logf("grants paused for %v", pause)
	d.RequireKept(names)
	require.Less(d, pause, grace)
}

func TestAHungReplicaCostsNoLease(t *testing.T) {
	onEach(t, []kind{oneAddress, sentinel, failoverClient, cluster}, 2, func(d *deployment) { rideOut(d, 1000, d.group.Replicas[0].Freeze) })
}

func TestTheOnlyReplicaDies(t *testing.T) {
	onEach(t, []kind{oneAddress, sentinel, cluster}, 1, func(d *deployment) {
		rideOut(d, 100, d.group.Replicas[0].Kill)
		d.Hold(d.client(), d.names("newcomer", 1))
	})
}

func TestTheOnlyReplicaIsRemoved(t *testing.T) {
	d := deploy(t, oneAddress, 1)
	rideOut(d, 100, func() { d.group.Replicas[0].Do("replicaof", "no", "one") })
}

// Each of these changes the replication ID, which must not be taken for a restart.
func TestAFirstReplicaIsNoNewEpoch(t *testing.T) {
	d := deploy(t, oneAddress, 0, "--repl-backlog-ttl", "1")
	primary, replica := d.group.Primary, d.network.Redis()
	client, names := d.client(), d.names("n", 1)
	d.Hold(client, names)
	pause := contest.LongestPause(t, client, "busy", func() {
		detach := primary.AttachBackupTool()
		holdFor(time.Second)
		detach()
		require.Eventually(t, func() bool {
			return primary.Admin.InfoMap(t.Context(), "replication").Item("Replication", "repl_backlog_active") == "0"
		}, time.Minute, 50*time.Millisecond)
		d.Hold(client, []string{"after the tool"})
		require.Greater(t, time.Until(d.Lease(client, "after the tool").Until()), grace, "a tool is not a missing replica")

		replica.Do("replicaof", "127.0.0.1", primary.Port)
		holdFor(grace + time.Second)
	})
	d.RequireKept(names)
	require.Less(t, pause, grace-time.Second/2)
}

func TestABackupToolChangesNoTrust(t *testing.T) {
	d := deploy(t, oneAddress, 1)
	client := d.client()
	d.Hold(client, d.names("warm-up", 1))
	d.group.Primary.AttachBackupTool()
	// A replica on a busy machine may miss a WAIT for reasons of its own.
	require.Eventually(t, func() bool {
		lease, err := client.TryLock(t.Context(), "x")
		if err != nil {
			return false
		}
		defer func() { _ = lease.Unlock(t.Context()) }() // if it fails, the next try is busy
		return time.Until(lease.Until()) > grace
	}, time.Minute, 50*time.Millisecond)
}

// WAIT gives only a number, and the tool's acknowledgement is in it.
func TestABackupToolDoesNotStandInForAReplica(t *testing.T) {
	d := deploy(t, sentinel, 1)
	old, replica := d.group.Primary, d.group.Replicas[0]
	holder, rival, names := d.client(), d.client(), d.names("n", 10)
	d.Hold(holder, d.names("warm-up", 1))
	old.AttachBackupTool()
	d.network.Sever(testserver.Drop, []testserver.Machine{old}, []testserver.Machine{replica})
	d.Hold(holder, names)
	d.requireShortTrust(holder, names)

	// The holder can still reach the old primary, and the Sentinels cannot.
	var sentinels []testserver.Machine
	for _, node := range d.sentinel.Sentinels {
		sentinels = append(sentinels, node)
	}
	d.network.Sever(testserver.Drop, []testserver.Machine{old}, sentinels)
	d.awaitFailover()
	d.Challenge(rival, names)
	d.AwaitHolder(names, rival)
}

// The restarted primary knows of no replica, yet a stale one can still be promoted.
func TestAPrimaryThatKnowsNoReplicaEarnsNoFullTrust(t *testing.T) {
	onEach(t, []kind{sentinel, cluster}, 1, func(d *deployment) {
		old := d.group.Primary
		d.network.Sever(testserver.Reset, []testserver.Machine{old}, []testserver.Machine{d.group.Replicas[0]})
		old.RestartEmpty()
		host := d.network.Host()
		holder, rival, names := contest.Client(d, d.storeOn(host)), d.client(), d.names("n", 10)
		d.Hold(holder, names)
		d.requireShortTrust(holder, names)

		d.network.Partition(testserver.Drop, old, host)
		d.awaitFailover(old)
		d.Challenge(rival, names)
		d.AwaitHolder(names, rival)
	})
}

func TestWaitingForAHungReplicaCostsNoShortLease(t *testing.T) {
	d := deploy(t, oneAddress, 1)
	client, short, long := d.client(), d.names("short", 10), d.names("long", 10)
	d.Hold(client, long)
	d.Hold(client, short, holdfast.TTL(2400*time.Millisecond))
	d.group.Replicas[0].Freeze()
	contest.LongestPause(t, client, "busy", func() { holdFor(grace + time.Second) })
	d.RequireKept(slices.Concat(short, long))
}

func TestFullTrustReturnsWithTheReplica(t *testing.T) {
	d := deploy(t, oneAddress, 1)
	client, names := d.client(holdfast.TTL(2*briefTTL)), d.names("n", 1)
	d.Hold(client, d.names("warm-up", 1))
	d.group.Replicas[0].Freeze()
	d.Hold(client, names)
	d.requireShortTrust(client, names)
	d.group.Replicas[0].Thaw()
	require.Eventually(t, func() bool {
		lease := d.Lease(client, names[0])
		return lease != nil && time.Until(lease.Until()) > grace
	}, time.Minute, 50*time.Millisecond)
}
