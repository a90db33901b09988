// Package faultrun has client processes take locks and make guarded writes while
// their servers fail, and checks the history with Porcupine.
package faultrun

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/holdfast-lock/holdfast/internal/testserver"
)

const (
	clientCount = 3
	// warmUp lets the clients gather holds for the first fault to hit.
	warmUp = time.Second
	// huntLimit is how long a run may go on in order to catch an unsafe setting.
	huntLimit = 2 * time.Minute
)

// Config shapes a run. It ends once it has reached both Duration and Failovers.
type Config struct {
	// Seed fixes the order of faults, their victims and their lengths, and the
	// clients' choices. The scheduling of processes still varies.
	Seed uint64
	// Duration is how long new faults strike for. At least one does.
	Duration time.Duration
	// Failovers, if above zero, is how many to force. No other fault strikes.
	Failovers int
	// Only, if not empty, names the faults that may strike.
	Only []string
	// Log is told of each fault. It may be nil.
	Log io.Writer
}

// Run runs one topology. If ctx ends, it checks what has happened so far. It
// fails t if a server or a client does, or if locks do not come back after a fault.
func Run(ctx context.Context, t testserver.TB, name string, config Config) Report {
	t.Helper()
	topology, known := topologies[name]
	if !known {
		t.Fatalf("there is no topology %q, only %s", name, strings.Join(Topologies(), ", "))
	}
	config.Log = cmp.Or(config.Log, io.Discard)
	r := &run{Config: config, t: t, topology: topology, history: newHistory(), random: rand.New(rand.NewPCG(config.Seed, 0))}
	deployment := topology.Start(t)
	faults := r.choose(append(deployment.Faults(), r.clientFaults()...))
	stop := r.startClients(deployment.URL())
	r.awaitGrants()
	time.Sleep(warmUp)
	r.started = now()
	for i := 0; ctx.Err() == nil && (i == 0 || r.unfinished()); i++ {
		if i%len(faults) == 0 {
			r.random.Shuffle(len(faults), func(i, j int) { faults[i], faults[j] = faults[j], faults[i] })
		}
		r.strike(faults[i%len(faults)])
	}
	stop()
	return r.report()
}

type run struct {
	Config
	t        testserver.TB
	topology Topology
	random   *rand.Rand
	history  *history
	clients  []*testserver.Process
	started  time.Duration
	strikes  []strike
}

// strike is the span of one fault, until locks were granted again after it.
type strike struct {
	Fault
	from, to time.Duration
}

func (r *run) clientFaults() []Fault {
	if r.topology.Unsafe && !r.topology.naive {
		return nil // they would only delay the catch
	}
	clients := func() []*testserver.Process { return r.clients }
	pause := Fault{Name: "pause-client", Strike: func(random *rand.Rand) func() {
		thaw := freeze("", clients).Strike(random)
		time.Sleep(r.topology.TTL) // so that its leases run out
		return thaw
	}}
	if r.topology.naive {
		return []Fault{pause}
	}
	return []Fault{pause, crash("kill-client", clients)}
}

func (r *run) choose(faults []Fault) []Fault {
	var all []string
	for _, fault := range faults {
		all = append(all, fault.Name)
	}
	for _, name := range r.Only {
		if !slices.Contains(all, name) {
			r.t.Fatalf("%s has no fault %q, only %s", r.topology.Name, name, strings.Join(all, ", "))
		}
	}
	faults = slices.DeleteFunc(faults, func(fault Fault) bool {
		return len(r.Only) > 0 && !slices.Contains(r.Only, fault.Name) || r.Failovers > 0 && !fault.Failover
	})
	if len(faults) == 0 {
		r.t.Fatalf("none of the chosen faults of %s is a failover", r.topology.Name)
	}
	return faults
}

// startClients returns a function that kills them and reads what they last said.
func (r *run) startClients(url string) (stop func()) {
	program, err := os.Executable()
	r.check(err)
	data := testserver.Redis(r.t).Addr
	reader, writer, err := os.Pipe()
	r.check(err)
	var reading sync.WaitGroup
	reading.Go(func() { r.history.read(reader) })
	stop = sync.OnceFunc(func() {
		for _, client := range r.clients {
			client.Kill()
		}
		_ = writer.Close()
		reading.Wait()
		_ = reader.Close()
	})
	r.t.Cleanup(stop)
	for range clientCount {
		r.clients = append(r.clients, testserver.Start(r.t, func() *exec.Cmd {
			text, err := json.Marshal(order{
				URL: url, Data: data, TTL: r.topology.TTL, Naive: r.topology.naive,
				Seed: [2]uint64{r.random.Uint64(), r.random.Uint64()},
			})
			r.check(err)
			command := exec.Command(program)
			command.Env = append(os.Environ(), orderVariable+"="+string(text))
			command.ExtraFiles = []*os.File{writer}
			return command
		}, func() error { return nil }))
	}
	return stop
}

func (r *run) strike(fault Fault) {
	from := now()
	fmt.Fprintf(r.Log, "%s %8s  %s\n", r.topology.Name, (from - r.started).Round(100*time.Millisecond), fault.Name)
	heal := fault.Strike(r.random)
	time.Sleep(r.topology.TTL/5 + upTo(r.random, r.topology.TTL*4/5))
	heal()
	r.awaitGrants()
	r.strikes = append(r.strikes, strike{fault, from, now()})
}

func (r *run) awaitGrants() {
	since := now()
	testserver.Await(r.t, "locks to be granted", func() error {
		r.check(r.history.failure())
		return r.history.grantedSince(since)
	})
}

func (r *run) unfinished() bool {
	elapsed := now() - r.started
	if r.topology.Unsafe {
		return elapsed < max(r.Duration, huntLimit) && len(check(r.history.byName())) == 0
	}
	return elapsed < r.Duration || len(r.strikes) < r.Failovers
}

func (r *run) check(err error) {
	if err != nil {
		r.t.Fatalf("%s: %v", r.topology.Name, err)
	}
}
