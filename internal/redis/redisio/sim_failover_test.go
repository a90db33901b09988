package redisio

import (
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/holdfast-lock/holdfast/internal/redis/trust"
)

const (
	// serviceAddress is a provider's one address, and balancerAddress leads to any
	// server that says that it is a primary.
	serviceAddress, balancerAddress = "service:6379", "balancer:6379"
	// correctAfter is how long a Sentinel watches a server with the wrong role.
	correctAfter = 8 * time.Second
)

// setup is a kind of deployment.
type setup struct {
	name string
	// replicas is the most that the primary has.
	replicas, voters     int
	sentinels, clustered bool
	// supervise is one step of whatever fails the primary over.
	supervise func(*world)
	// failOver is a failover by hand, or nil.
	failOver func(*world)
	// topology is a new client's.
	topology func(*world, *Deployment) topology
}

var (
	oneServer = setup{name: "OneServer", supervise: func(*world) {}, topology: dialing(serviceAddress)}
	managed   = setup{
		name: "OneAddress", replicas: 2, supervise: (*world).provide, failOver: (*world).switchAddress, topology: dialing(serviceAddress),
	}
	watchedBySentinels = setup{
		name: "Sentinel", replicas: 2, voters: 3, sentinels: true,
		supervise: (*world).watch, failOver: (*world).forceFailover, topology: askingSentinels,
	}
	// Most of these clients must find the Sentinels by themselves.
	hiddenSentinels = setup{
		name: "HiddenSentinels", replicas: 2, voters: 3, sentinels: true,
		supervise: (*world).watch, failOver: (*world).forceFailover,
		topology: func(w *world, d *Deployment) topology {
			return pick(w.jitter, []func(*world, *Deployment) topology{askingSentinels, dialing(failoverAddr), dialing(balancerAddress)})(w, d)
		},
	}
	clustered = setup{
		name: "Cluster", replicas: 2, voters: 2, clustered: true,
		supervise: (*world).gossipInCluster, failOver: func(w *world) { w.elect(true) },
		topology: func(w *world, d *Deployment) topology {
			d.cluster = newCluster(d, &redis.ClusterOptions{Addrs: addressesOf(w.servers()), NewClient: redis.NewClient})
			return d.cluster
		},
	}
	setups = []setup{oneServer, managed, watchedBySentinels, hiddenSentinels, clustered}
)

func dialing(address string) func(*world, *Deployment) topology {
	return func(_ *world, d *Deployment) topology { return newAddress(d, &redis.Options{Addr: address}) }
}

func askingSentinels(w *world, d *Deployment) topology {
	return newFailover(d, &redis.FailoverOptions{MasterName: "main", SentinelAddrs: addressesOf(w.voters)})
}

func addressesOf(nodes []*simNode) (addresses []string) {
	for _, n := range nodes {
		addresses = append(addresses, n.address)
	}
	return addresses
}

// belief is who a Sentinel or a Cluster node takes for the primary.
type belief struct {
	primary      *simNode
	primaryRunID string
	configEpoch  int
	// silentFor is how long that primary has not answered as one, and settledFor
	// how long it has.
	silentFor, settledFor time.Duration
}

// observe is one step of n: it checks its primary, and may hear of a newer one.
func (w *world) observe(n *simNode, peers []*simNode) {
	if p := n.primary; w.talks(n.host, p.host) && p.follows == nil {
		n.silentFor, n.settledFor = 0, n.settledFor+simStep
		if w.oneIn(3) {
			n.primaryRunID = p.runID
		}
	} else if n.down+n.frozen == 0 {
		n.silentFor, n.settledFor = n.silentFor+simStep, 0
	}
	if peer := pick(w, peers); peer.configEpoch > n.configEpoch && w.talks(n.host, peer.host) && w.oneIn(2) {
		w.note("%s names %s", n.name, peer.primary.name)
		n.belief = belief{primary: peer.primary, configEpoch: peer.configEpoch}
	}
}

// votesAgainst counts the voters that n reaches and that have given up on its primary.
func (w *world) votesAgainst(n *simNode) (votes int) {
	for _, v := range w.voters {
		if v.configEpoch == n.configEpoch && v.silentFor > w.downAfter && w.talks(n.host, v.host) {
			votes++
		}
	}
	return votes
}

// appoint makes leader, and nobody else yet, name a new primary.
func (w *world) appoint(leader, primary *simNode) {
	if primary.follows != nil {
		w.promote(primary)
	}
	w.configEpoch++
	w.note("%s names %s", leader.name, primary.name)
	leader.belief = belief{primary: primary, configEpoch: w.configEpoch}
}

// watch is one step of the Sentinels.
func (w *world) watch() {
	for _, s := range w.voters {
		w.observe(s, w.voters)
		if w.votesAgainst(s) > len(w.voters)/2 && s.configEpoch == w.configEpoch && w.oneIn(4) {
			w.leadFailover(s, pick(w, w.nodes))
		}
		// A Sentinel that is behind corrects servers too, by what it believes. But
		// it must first have watched the server in that role for a while.
		for i, n := range w.nodes {
			if s.watchedFor[i] += simStep; !w.talks(s.host, n.host) {
				s.watchedFor[i] = 0
			}
			watched := min(s.settledFor, s.watchedFor[i], time.Since(n.changedRole))
			if watched > correctAfter && n != s.primary && n.follows != s.primary && w.oneIn(10) {
				w.demote(n, s.primary)
				w.disconnect(n)
			}
		}
	}
}

func (w *world) forceFailover() {
	if s := pick(w, w.voters); s.configEpoch == w.configEpoch {
		w.leadFailover(s, pick(w, w.nodes))
	}
}

// leadFailover names any server that the leader reaches: a replica however stale,
// or a deposed primary that has not been made a replica yet.
func (w *world) leadFailover(leader, chosen *simNode) {
	old := leader.primary
	if chosen == old || !w.talks(leader.host, chosen.host) {
		return
	}
	w.appoint(leader, chosen)
	w.disconnect(chosen)
	for _, n := range w.nodes {
		if n != old && n != chosen && w.talks(leader.host, n.host) && !w.oneIn(4) {
			w.demote(n, chosen)
			w.disconnect(n)
		}
	}
}

// gossipInCluster is one step of a Cluster. A primary that is cut off goes on
// taking writes, as it does until the node timeout.
func (w *world) gossipInCluster() {
	servers := w.servers()
	for _, n := range servers {
		w.observe(n, servers)
	}
	for _, n := range w.nodes {
		if n.primary != n {
			w.demote(n, n.primary)
		}
	}
	w.elect(false)
}

// elect lets a replica take over if it has the votes of the other primaries.
func (w *world) elect(forced bool) {
	n := pick(w, w.nodes)
	reachesVoters := !slices.ContainsFunc(w.voters, func(v *simNode) bool { return !w.talks(n.host, v.host) })
	if n.follows != nil && n.configEpoch == w.configEpoch && reachesVoters && (forced || w.votesAgainst(n) == len(w.voters)) {
		w.appoint(n, n)
	}
}

// provide is one step of a managed service, which replaces a primary that has
// stopped or that no replica reaches.
func (w *world) provide() {
	p := w.advertised
	if slices.ContainsFunc(w.nodes, func(n *simNode) bool { return n != p && w.talks(n.host, p.host) }) {
		p.silentFor = 0
	} else if p.silentFor += simStep; p.silentFor > w.downAfter && p.down+p.frozen+len(w.cuts) > 0 {
		w.switchAddress()
	}
	// The service has the grace to stop the old primary, and takes up to half of it.
	for _, n := range w.nodes {
		if n.follows == nil && n != w.advertised {
			if n.settledFor += simStep; n.settledFor >= trust.DefaultGrace/2 || w.oneIn(10) {
				w.demote(n, w.advertised)
				w.disconnect(n)
			}
		}
	}
}

func (w *world) switchAddress() {
	chosen := pick(w, w.nodes)
	if chosen.follows == nil || chosen.down+chosen.frozen > 0 {
		return
	}
	w.promote(chosen)
	w.advertised, chosen.belief = chosen, belief{}
	for _, n := range w.nodes {
		if n.follows != nil {
			w.demote(n, chosen)
		}
	}
}

// resolve returns the server that a client reaches at address now, or nil.
func (w *world) resolve(from *host, address string) *simNode {
	var found []*simNode
	switch address {
	case serviceAddress:
		return w.advertised
	case failoverAddr: // go-redis takes the word of any one Sentinel
		for _, s := range w.voters {
			if w.talks(from, s.host) {
				found = append(found, s.primary)
			}
		}
	default:
		for _, n := range w.servers() {
			isPrimary := n.follows == nil && slices.Contains(w.nodes, n) && w.talks(from, n.host)
			// An empty server that no Sentinel reaches looks like one that is alone.
			isPrimary = isPrimary && (n.data.marker != "" || w.subscribers(n) > 0)
			if n.address == address || address == balancerAddress && isPrimary {
				found = append(found, n)
			}
		}
	}
	if len(found) == 0 {
		return nil
	}
	return pick(w.jitter, found)
}
