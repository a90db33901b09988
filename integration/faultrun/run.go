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

	"github.com/holdfast-lock/holdfast/integration/testserver"
	"github.com/holdfast-lock/holdfast/internal/hostclock"
)

const (
	clientCount = 3
	// ttl is the lease that clients ask for.
	ttl = 3 * time.Second
	// warmUp lets the clients gather holds for the first fault to hit.
	warmUp = time.Second
	// huntLimit is how long a run may go on in order to catch an unsafe setting.
	huntLimit = 2 * time.Minute
)

// Config shapes a run. It ends once it has reached Duration, Faults and Failovers.
type Config struct {
	// Seed fixes the order of faults, their victims and their lengths, and the
	// clients' choices. The scheduling of processes still varies.
	Seed uint64
	// Duration is how long new faults strike for. At least one does.
	Duration time.Duration
	// Faults is how many strike at least.
	Faults int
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
	if len(config.Only) == 0 {
		config.Only = topology.only
	}
	config.Log = cmp.Or(config.Log, io.Discard)
	r := &run{Config: config, t: t, name: name, topology: topology, history: newHistory(), random: rand.New(rand.NewPCG(config.Seed, 0))}
	servers := topology.start(t)
	faults := r.choose(append(servers.faults(), r.clientFaults()...))
	stop := r.startClients(servers)
	r.awaitGrants()
	time.Sleep(warmUp)
	r.started = hostclock.Now()
	for i := 0; ctx.Err() == nil && (i == 0 || r.unfinished()); i++ {
		if i%len(faults) == 0 {
			r.random.Shuffle(len(faults), func(i, j int) { faults[i], faults[j] = faults[j], faults[i] })
		}
		r.strike(faults[i%len(faults)])
	}
	// Only a renewal shows that the store still has a lease, and that its client can reach it.
	r.awaitLifelong(hostclock.Now() + lifelongTTL)
	stop()
	return r.report()
}

type run struct {
	Config
	t        testserver.TB
	name     string
	topology topology
	random   *rand.Rand
	history  *history
	clients  []*testserver.Process
	started  time.Duration
	strikes  []strike
}

// strike is the span of one fault, until locks were granted again after it.
type strike struct {
	fault
	from, to time.Duration
}

func (r *run) clientFaults() []fault {
	if r.topology.unsafe && !r.topology.naive {
		return nil // they would only delay the catch
	}
	clients := func() []*testserver.Process { return r.clients }
	pause := fault{name: "pause-client", strike: func(random *rand.Rand) func() {
		thaw := freeze("", clients).strike(random)
		time.Sleep(ttl) // so that its leases run out
		return thaw
	}}
	if r.topology.naive {
		return []fault{pause}
	}
	return []fault{pause, crash("kill-client", clients)}
}

func (r *run) choose(faults []fault) []fault {
	var all []string
	for _, f := range faults {
		all = append(all, f.name)
	}
	for _, name := range r.Only {
		if !slices.Contains(all, name) {
			r.t.Fatalf("%s has no fault %q, only %s", r.name, name, strings.Join(all, ", "))
		}
	}
	faults = slices.DeleteFunc(faults, func(f fault) bool {
		return len(r.Only) > 0 && !slices.Contains(r.Only, f.name) || r.Failovers > 0 && !f.failover
	})
	if len(faults) == 0 {
		r.t.Fatalf("none of the chosen faults of %s is a failover: count them with --faults", r.name)
	}
	return faults
}

// startClients returns a function that kills them and reads what they last said.
func (r *run) startClients(servers deployment) (stop func()) {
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
	for i := range clientCount {
		o := order{
			Number: i, URL: servers.URL(), Data: data,
			Naive: r.topology.naive, Lifelong: r.topology.durable, QuietTTL: cmp.Or(r.topology.quietTTL, ttl), Without: r.topology.without,
		}
		if network, ok := servers.(partitioned); ok {
			o.Host = network.hostOf(i)
		}
		r.clients = append(r.clients, testserver.Start(r.t, func() *exec.Cmd {
			o.Seed = [2]uint64{r.random.Uint64(), r.random.Uint64()}
			text, err := json.Marshal(o)
			r.check(err)
			command := exec.Command(program)
			command.Env = append(os.Environ(), orderVariable+"="+string(text))
			command.ExtraFiles = []*os.File{writer}
			return command
		}, func() error { return nil }))
	}
	return stop
}

func (r *run) strike(f fault) {
	// Faults that follow each other must not add up to one long outage, so a renewal that is due comes first.
	r.awaitLifelong(hostclock.Now() + lifelongTTL*2/3)
	from := hostclock.Now()
	fmt.Fprintf(r.Log, "%s %8s  %s\n", r.name, (from - r.started).Round(100*time.Millisecond), f.name)
	heal := f.strike(r.random)
	time.Sleep(ttl/5 + upTo(r.random, ttl*4/5))
	heal()
	r.awaitGrants()
	r.strikes = append(r.strikes, strike{f, from, hostclock.Now()})
}

func (r *run) awaitGrants() {
	since := hostclock.Now()
	testserver.Await(r.t, "locks to be granted", func() error {
		r.check(r.history.failure())
		return r.history.grantedSince(since)
	})
}

func (r *run) unfinished() bool {
	elapsed := hostclock.Now() - r.started
	if r.topology.unsafe {
		return elapsed < max(r.Duration, huntLimit) && len(check(r.holds())) == 0
	}
	return elapsed < r.Duration || len(r.strikes) < max(r.Faults, r.Failovers)
}

// holds returns each name's holds. A hold that its client never ended lasts for as
// long as was promised, but a store that loses its data keeps that promise only to
// a holder that is alive to renew.
func (r *run) holds() map[string][]hold {
	named := r.history.byName()
	for _, holds := range named {
		for i, h := range holds {
			next := slices.IndexFunc(r.strikes, func(s strike) bool { return s.forgets && s.to > h.Granted })
			if h.Written == 0 && next >= 0 {
				holds[i].Until = min(h.Until, max(h.Granted, r.strikes[next].from))
			}
		}
	}
	return named
}

func (r *run) check(err error) {
	if err != nil {
		r.t.Fatalf("%s: %v", r.name, err)
	}
}
