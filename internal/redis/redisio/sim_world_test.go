package redisio

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"
)

// simStep is how often the simulated servers replicate and gossip.
const simStep = 100 * time.Millisecond

// world is the machines of one schedule. mu guards all of it.
type world struct {
	mu sync.Mutex
	// The servers and the faults draw from dice. The clients draw from jitter, since
	// how often they do varies from run to run.
	dice
	jitter  dice
	ids     int
	setup   setup
	began   time.Time
	trace   []string
	changed chan struct{} // closed at each fault and at its end

	hosts []*host
	nodes []*simNode // a primary and its replicas
	// voters decide a failover: the Sentinels, or the Cluster's other primaries.
	voters []*simNode
	// advertised is where a provider's one address leads.
	advertised *simNode
	cuts       []*cut
	conns      []*simConn

	// sentinelPassword makes the Sentinels refuse every question.
	sentinelPassword bool
	downAfter        time.Duration
	configEpoch      int
}

// host is a machine of a server or of a client.
type host struct {
	name, address string // no packet goes to the address
	// down and frozen count the faults that stop it. Only a frozen host keeps its connections.
	down, frozen int
	slow         time.Duration
}

// cut drops the packets between two groups of hosts.
type cut struct{ these, those []*host }

// dataset is all that a server stores. It is copied as a value.
type dataset struct {
	marker    string
	lastFence int64
	locks     [simNames]struct {
		id     string
		expiry time.Time
	}
}

// simNode is a Redis server or a Sentinel.
type simNode struct {
	*host
	skew                               time.Duration // of its clock
	started, disconnected, changedRole time.Time
	runID, replID, replID2             string
	data, snapshot                     dataset
	offset                             int
	// forkOffset is where the history of replID left that of replID2.
	forkOffset int

	follows    *simNode // nil for a primary
	links      []*link
	tools      int
	hasBacklog bool
	// refusedResyncs counts the replicas that came with another history.
	refusedResyncs int
	// silentTools is how many of the tools acknowledge nothing.
	silentTools int

	belief
	// watchedFor is how long a Sentinel has reached each of the world's nodes.
	watchedFor [3]time.Duration
}

// link is a replica's connection, as its primary sees it.
type link struct {
	replica      *simNode
	runID        string
	onlineFrom   time.Time
	acknowledged int
	lastHeard    time.Time
}

func newWorld(seed uint64, s setup) *world {
	w := &world{
		dice: dice{rand.New(rand.NewPCG(seed, 1))}, jitter: dice{rand.New(rand.NewPCG(seed, 2))},
		setup: s, began: time.Now(), changed: make(chan struct{}),
	}
	w.downAfter = w.between(500*time.Millisecond, 4*time.Second)
	for i := range 1 + min(s.replicas, 1+w.IntN(2)) {
		w.nodes = append(w.nodes, w.newNode(fmt.Sprintf("redis%d", i)))
	}
	for i := range s.voters {
		w.voters = append(w.voters, w.newNode(fmt.Sprintf("voter%d", i)))
	}
	w.advertised = w.nodes[0]
	for _, n := range w.servers() {
		n.belief = belief{primary: w.nodes[0], primaryRunID: w.nodes[0].runID}
	}
	for _, n := range w.nodes[1:] {
		n.follows = w.nodes[0]
		w.attach(n).onlineFrom = time.Time{}
	}
	w.replicate()
	return w
}

func (w *world) newHost(name string) *host {
	w.hosts = append(w.hosts, &host{name: name, address: fmt.Sprintf("192.0.2.%d:6379", len(w.hosts))})
	return w.hosts[len(w.hosts)-1]
}

func (w *world) newNode(name string) *simNode {
	return &simNode{
		host: w.newHost(name), skew: w.between(0, 200*time.Millisecond), started: time.Now().Add(-time.Hour),
		runID: w.newID(), replID: w.newID(),
	}
}

func (w *world) servers() []*simNode { return slices.Concat(w.nodes, w.voters) }
func (w *world) newID() string       { w.ids++; return fmt.Sprintf("%08x", w.ids) }
func (n *simNode) now() time.Time    { return time.Now().Add(n.skew) }

type dice struct{ *rand.Rand }

func (d dice) between(least, most time.Duration) time.Duration {
	return least + time.Duration(d.Int64N(int64(most-least)))
}

func (d dice) oneIn(n int) bool { return d.IntN(n) == 0 }

func pick[T any](from interface{ IntN(int) int }, choices []T) T {
	return choices[from.IntN(len(choices))]
}

func (w *world) note(format string, args ...any) {
	w.trace = append(w.trace, fmt.Sprintf("%7.3f ", time.Since(w.began).Seconds())+fmt.Sprintf(format, args...))
}

// change runs f, and wakes whoever waits for a host.
func (w *world) change(f func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	f()
	close(w.changed)
	w.changed = make(chan struct{})
}

// routed reports whether packets pass between two hosts.
func (w *world) routed(a, b *host) bool {
	return !slices.ContainsFunc(w.cuts, func(c *cut) bool {
		return slices.Contains(c.these, a) && slices.Contains(c.those, b) || slices.Contains(c.these, b) && slices.Contains(c.those, a)
	})
}

// talks reports whether two hosts answer each other.
func (w *world) talks(a, b *host) bool {
	return a.down+a.frozen+b.down+b.frozen == 0 && w.routed(a, b)
}

// run keeps the servers going until stop is closed.
func (w *world) run(stop <-chan struct{}) {
	steps := time.NewTicker(simStep)
	defer steps.Stop()
	for {
		select {
		case <-stop:
			return
		case <-steps.C:
			w.mu.Lock()
			w.replicate()
			w.setup.supervise(w)
			w.mu.Unlock()
		}
	}
}

// replicate copies each primary's data to the replicas that it reaches. So a
// primary that has lost data passes the loss on, as Redis does.
func (w *world) replicate() {
	const replicationTimeout = time.Minute
	now := time.Now()
	for _, p := range w.nodes {
		p.links = slices.DeleteFunc(p.links, func(l *link) bool {
			r := l.replica
			hungUp := r.down > 0 || r.runID != l.runID || r.follows != p
			return hungUp && w.routed(p.host, r.host) || now.Sub(l.lastHeard) > replicationTimeout
		})
	}
	for _, r := range w.nodes {
		p := r.follows
		if p == nil || p.follows != nil || !w.talks(p.host, r.host) {
			continue
		}
		l := w.attach(r)
		if l.lastHeard = now; !now.Before(l.onlineFrom) {
			if r.hasBacklog && !p.continues(r) {
				p.refusedResyncs++
			}
			r.data, r.offset, r.replID, r.hasBacklog, l.acknowledged = p.data, p.offset, p.replID, true, p.offset
		}
	}
}

// continues reports whether all the writes that r has are in the history of n.
func (n *simNode) continues(r *simNode) bool {
	return r.replID == n.replID || r.replID == n.replID2 && r.offset <= n.forkOffset
}

// attach returns the link of r, which may take a while to sync if it is new.
func (w *world) attach(r *simNode) *link {
	p := r.follows
	if i := slices.IndexFunc(p.links, func(l *link) bool { return l.replica == r }); i >= 0 {
		return p.links[i]
	}
	w.needBacklog(p)
	l := &link{replica: r, runID: r.runID, acknowledged: -1, lastHeard: time.Now(), onlineFrom: time.Now().Add(w.jitter.between(0, 2*time.Second))}
	p.links = append(p.links, l)
	return l
}

// needBacklog changes the replication id of a server that nothing has synced from yet.
func (w *world) needBacklog(p *simNode) {
	if !p.hasBacklog {
		p.replID, p.replID2, p.hasBacklog = w.newID(), "", true
	}
}

// acknowledged is the answer to WAIT. Backup tools count too.
func (n *simNode) acknowledged(offset int) int {
	count := n.tools - n.silentTools
	for _, l := range n.links {
		if l.acknowledged >= offset {
			count++
		}
	}
	return count
}

// restart brings up a new process in place of n, with data.
func (w *world) restart(n *simNode, data dataset) {
	n.replID2, n.forkOffset = "", n.offset
	if w.oneIn(2) && data != (dataset{}) {
		n.replID2 = n.replID // as from a snapshot of Redis 7
	}
	n.runID, n.replID, n.started, n.data = w.newID(), w.newID(), time.Now(), data
	n.links, n.hasBacklog, n.refusedResyncs = nil, n.replID2 != "", 0
}

func (w *world) promote(n *simNode) {
	w.note("%s is promoted", n.name)
	n.changedRole, n.forkOffset = time.Now(), n.offset
	n.follows, n.replID2, n.replID, n.hasBacklog = nil, n.replID, w.newID(), true
}

func (w *world) demote(n, primary *simNode) {
	if n.follows != primary {
		w.note("%s follows %s", n.name, primary.name)
		n.hasBacklog = n.hasBacklog || n.follows == nil // a primary offers its own history
		n.follows, n.links, n.changedRole = primary, nil, time.Now()
	}
}

// disconnect ends the clients' connections to n. Those that are cut off find out later.
func (w *world) disconnect(n *simNode) {
	n.disconnected = time.Now()
	w.conns = slices.DeleteFunc(w.conns, func(c *simConn) bool {
		if c.to == n {
			c.reset = true
			if !c.taken && c.ctx.Err() == nil && w.routed(c.from, n.host) {
				c.close()
				c.onHangUp()
			}
		}
		return c.reset || c.ctx.Err() != nil
	})
}
