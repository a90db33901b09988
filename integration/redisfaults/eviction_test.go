package redisfaults_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/holdfast-lock/holdfast"
	"github.com/holdfast-lock/holdfast/integration/testserver"
	"github.com/holdfast-lock/holdfast/internal/redis/redisio"
)

func TestAFullCacheGivesNoSecondHolder(t *testing.T) {
	t.Parallel()
	for _, k := range []kind{oneAddress, cluster} {
		for _, policy := range []string{"volatile-lru", "allkeys-lru", "allkeys-random"} {
			t.Run(fmt.Sprint(k, "/", policy), func(t *testing.T) { fillTheCache(deploy(t, k, 0, testserver.Cache(policy)...), policy) })
		}
	}
}

// Each slot has a backup of its own, and only an eviction can take it.
func TestAClusterThatEvictsNothingIsSparedTheCheckOfEachSlot(t *testing.T) {
	d := deploy(t, cluster, 0, testserver.Cache("allkeys-lru")...)
	d.Hold(d.client(holdfast.TTL(time.Hour)), d.names("n", 200))
	testserver.Await(t, "a second with few scripts", func() error {
		d.group.Primary.Do("config", "resetstat")
		holdFor(time.Second)
		var scripts int
		stats := d.group.Primary.Admin.InfoMap(t.Context(), "commandstats").Item("Commandstats", "cmdstat_evalsha")
		if _, _ = fmt.Sscanf(stats, "calls=%d", &scripts); scripts > 0 { // there is no line for none
			return fmt.Errorf("there were %d", scripts)
		}
		return nil
	})
}

func fillTheCache(d *deployment, policy string) {
	holder, rival := d.client(holdfast.TTL(2*briefTTL)), d.client()
	exclusive, shared := d.names("exclusive", 150), d.names("shared", 50)
	all := slices.Concat(exclusive, shared)
	d.Hold(holder, exclusive)
	d.Hold(holder, shared, holdfast.Shared())
	d.Hold(rival, d.names("warm-up", 1))
	holdFor(time.Second) // Redis measures a key's age in seconds

	tag := redisio.Tag(slotOf(all[0]))
	d.group.Primary.FillCache(tag)
	d.Challenge(rival, all)
	holdFor(time.Second)
	d.group.Primary.FillCache(tag)
	d.Hold(rival, d.names("while full", 20))
	holdFor(briefTTL) // past a renewal
	if policy == "volatile-lru" {
		d.RequireKept(all)
	}
	d.AwaitHolder(all, holder, rival)
}
