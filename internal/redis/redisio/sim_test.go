package redisio

import (
	"flag"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-lock/holdfast/internal/redis/trust"
)

// The simulation runs this package and the lock client, on fake time, against
// models of Redis, Sentinel and Cluster. The files sim_*_test.go make it up.
var (
	schedules = flag.Uint64("schedules", 10, "how many schedules to simulate for each deployment and family of faults")
	firstSeed = flag.Uint64("seed", 0, "the seed of the first schedule")
)

var raceDetector bool

// tooSlow reports whether s can have only a few schedules. The race detector
// makes each walk over a Cluster's slots cost milliseconds.
func (s setup) tooSlow() bool { return raceDetector && s.clustered }

func (s setup) skipIfTooSlow(t *testing.T) {
	if s.tooSlow() {
		t.Skip("run this without -race")
	}
}

func TestSimulation(t *testing.T) {
	for _, s := range setups {
		for _, f := range families {
			t.Run(s.name+"/"+f.name, func(t *testing.T) {
				t.Parallel()
				grants, lost, failed, count := 0, 0, 0, *schedules
				if s.tooSlow() {
					count = 1
				}
				for seed := *firstSeed; seed < *firstSeed+count; seed++ {
					r := simulate(t, s, f, seed)
					if grants, lost = grants+r.grants, lost+r.lost; r.failure == "" {
						continue
					}
					if t.Errorf("seed %d: %s", seed, r.failure); failed < 3 {
						t.Logf("what happened:\n%s", strings.Join(r.trace, "\n"))
					}
					failed++
				}
				t.Logf("%d schedules, %d grants, %d leases lost", count, grants, lost)
			})
		}
	}
}

// It is not parallel, because a rule is off in the whole process.
func TestSimulationNeedsEachRule(t *testing.T) {
	const mostSchedules = 2000
	dataLoss, partitions := families[0], families[1]
	for _, c := range []struct {
		name   string
		rule   trust.Rule
		setup  setup
		family family
	}{
		{"Heartbeat", trust.Heartbeat, oneServer, dataLoss},
		{"Heartbeat", trust.Heartbeat, clustered, dataLoss},
		{"Grace", trust.Grace, oneServer, dataLoss},
		{"Grace", trust.Grace, watchedBySentinels, dataLoss},
		{"ShortTrust", trust.ShortTrust, watchedBySentinels, partitions},
		{"ShortTrust", trust.ShortTrust, clustered, partitions},
	} {
		t.Run(c.name+"/"+c.setup.name, func(t *testing.T) {
			c.setup.skipIfTooSlow(t)
			DisableRule(c.rule)
			defer DisableRule(0)
			seed := uint64(0)
			for ; simulate(t, c.setup, c.family, seed).secondHolder == ""; seed++ {
				require.Less(t, seed, uint64(mostSchedules), "no schedule had a second holder")
			}
			t.Logf("a second holder in schedule %d", seed+1)
		})
	}
}
