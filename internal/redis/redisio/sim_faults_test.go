package redisio

import (
	"slices"
	"time"
)

// fault strikes, and returns what ends it. Both need world.mu.
type fault func(w *world) (end func())

// family is faults that may come together.
//
// The rules do not cover a loss of data while a holder is also cut off. So in one
// family servers lose data, and in another clients are cut off.
type family struct {
	name   string
	faults []fault
	// gentle is set if no lease may be lost, and grants may pause only for the grace.
	gentle bool
}

var families = []family{
	{name: "DataLoss", faults: []fault{
		restartWithLoss, restartWithLoss, restartWithLoss, partitionServers, freezeAny, cutReplication, attachTool, failOverByHand, failOverAndBack,
	}},
	{name: "Partitions", faults: []fault{
		partitionAll, partitionAll, partitionAll, crash, freezeAny, cutReplication, attachTool, failOverByHand, failOverAndPartition, slowDown,
		failOverAndBack,
	}},
	{name: "ReplicaTrouble", gentle: true, faults: []fault{freezeReplica, stopReplica, attachTool}},
}

// anyNode favours the primaries.
func (w *world) anyNode() *simNode {
	if n := pick(w, w.nodes); n.follows == nil || w.oneIn(2) {
		return n
	}
	return w.primary()
}

func (w *world) primary() *simNode {
	primaries := slices.DeleteFunc(slices.Clone(w.nodes), func(n *simNode) bool { return n.follows != nil })
	if len(primaries) == 0 {
		return w.nodes[0]
	}
	return pick(w, primaries)
}

// stop kills n. It comes back with what data returns.
func (w *world) stop(n *simNode, data func() dataset) (end func()) {
	w.note("%s is killed", n.name)
	n.down++
	w.disconnect(n)
	return func() {
		w.note("%s starts", n.name)
		n.down--
		w.restart(n, data())
	}
}

// crash loses nothing, as with appendfsync always.
func crash(w *world) func() {
	n := w.anyNode()
	return w.stop(n, func() dataset { return n.data })
}

// restartWithLoss mostly restarts at once, empty or from an old snapshot.
func restartWithLoss(w *world) func() {
	n := w.anyNode()
	if n.frozen > 0 {
		return func() {} // see freezeAny
	}
	end := w.stop(n, func() dataset { return pick(w, []dataset{{}, n.snapshot}) })
	if w.oneIn(3) {
		return end
	}
	end()
	return func() { n.snapshot = n.data }
}

func (w *world) freeze(n *simNode) (end func()) {
	w.note("%s is frozen", n.name)
	n.frozen++
	return func() {
		w.note("%s is thawed", n.name)
		n.frozen--
	}
}

// freezeAny spares a server that has lost its data and not been seen since. To
// freeze that one would cut its holders off, which the rules do not cover.
func freezeAny(w *world) func() {
	n := pick(w, append(w.servers(), w.primary()))
	if n.data.marker == "" && slices.Contains(w.nodes, n) {
		return func() {}
	}
	return w.freeze(n)
}

func freezeReplica(w *world) func() {
	if len(w.nodes) == 1 {
		return func() {}
	}
	return w.freeze(pick(w, w.nodes[1:]))
}

func stopReplica(w *world) func() {
	if len(w.nodes) == 1 {
		return func() {}
	}
	return w.stop(pick(w, w.nodes[1:]), func() dataset { return dataset{} })
}

func (w *world) sever(these, those []*host) (end func()) {
	names := func(hosts []*host) (all []string) {
		for _, h := range hosts {
			all = append(all, h.name)
		}
		return all
	}
	c := &cut{these, those}
	w.note("%v are cut from %v", names(these), names(those))
	w.cuts = append(w.cuts, c)
	return func() {
		w.note("%v reach %v", names(these), names(those))
		w.cuts = slices.DeleteFunc(w.cuts, func(other *cut) bool { return other == c })
	}
}

// partition puts a primary and some of hosts on one side, and most on the other.
func (w *world) partition(hosts []*host) (end func()) {
	var these, those []*host
	first := w.anyNode().host
	for _, h := range hosts {
		if h == first || w.oneIn(4) {
			these = append(these, h)
		} else {
			those = append(those, h)
		}
	}
	return w.sever(these, those)
}

func partitionAll(w *world) func()     { return w.partition(w.hosts) }
func partitionServers(w *world) func() { return w.partition(w.hosts[:len(w.nodes)+len(w.voters)]) }

func cutReplication(w *world) func() {
	return w.sever([]*host{w.primary().host}, []*host{pick(w, w.nodes).host})
}

func attachTool(w *world) func() {
	n := w.primary()
	w.note("a backup tool attaches to %s", n.name)
	w.needBacklog(n)
	silent := w.IntN(2)
	n.tools, n.silentTools = n.tools+1, n.silentTools+silent
	return func() { n.tools, n.silentTools = n.tools-1, n.silentTools-silent }
}

// failOverByHand may leave the one Sentinel that knows of it frozen.
func failOverByHand(w *world) func() {
	if before := w.configEpoch; w.setup.failOver != nil {
		w.setup.failOver(w)
		leader := slices.IndexFunc(w.voters, func(v *simNode) bool { return v.configEpoch > before })
		if leader >= 0 && w.oneIn(2) {
			return w.freeze(w.voters[leader])
		}
	}
	return func() {}
}

// failOverAndBack gives a primary that Sentinel has deposed its place again, before
// it has been a replica. Either Sentinel names it, or its successor is made its replica.
func failOverAndBack(w *world) func() {
	if !w.setup.sentinels {
		return func() {}
	}
	leader := pick(w, w.voters)
	deposed, successor := leader.primary, pick(w, w.nodes)
	if leader.configEpoch == w.configEpoch {
		w.leadFailover(leader, successor)
	}
	return func() {
		switch {
		case deposed == successor || deposed.follows != nil || leader.configEpoch != w.configEpoch:
		case w.oneIn(2):
			w.leadFailover(leader, deposed)
		default:
			w.demote(successor, deposed)
		}
	}
}

// failOverAndPartition cuts the network before the news has spread.
func failOverAndPartition(w *world) func() {
	if w.setup.failOver != nil {
		w.setup.failOver(w)
	}
	return partitionAll(w)
}

func slowDown(w *world) func() {
	h, by := pick(w, w.hosts), w.between(0, time.Second)
	w.note("%s is up to %v slower", h.name, by)
	h.slow += by
	return func() { h.slow -= by }
}
