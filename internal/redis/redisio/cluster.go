package redisio

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/holdfast-lock/holdfast/store"
)

var errNoSlots = store.Unavailable(errors.New("a node of the Cluster knows of no slot"))

// cluster is the topology of a Redis Cluster.
type cluster struct {
	deployment *Deployment
	options    *redis.ClusterOptions
	owners     owners
	refreshing atomic.Bool

	mu      sync.Mutex
	servers map[string]*server // by address
	last    slotMap            // the latest that was followed
}

func newCluster(d *Deployment, options *redis.ClusterOptions) *cluster {
	return &cluster{deployment: d, options: options, servers: map[string]*server{}}
}

func (c *cluster) hasSentinels() bool       { return false }
func (c *cluster) confirmedBy(*view) string { return "a majority of the Cluster's primaries" }

func (c *cluster) serverFor(ctx context.Context, key string) (*server, error) {
	slot := Slot(key)
	if s := c.owners.of(slot); s != nil {
		return s, nil
	}
	_, err := c.ask(ctx)
	if s := c.owners.of(slot); s != nil {
		return s, nil
	}
	return nil, cmp.Or(err, store.Unavailable(fmt.Errorf("no node of the Cluster serves slot %d", slot)))
}

func (c *cluster) serverAt(address string) *server {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.servers[address] == nil {
		// The caller's NewClient may change a node's address or login.
		locate := sync.OnceValue(func() endpoint {
			client := c.options.NewClient(newEndpoint(c.options).at(address).clientOptions())
			defer client.Close()
			return newEndpoint(client.Options())
		})
		c.servers[address] = newServer(c.deployment, address, func(context.Context) (endpoint, error) { return locate(), nil })
	}
	return c.servers[address]
}

func (c *cluster) highestSlot(s *server) (slot int, found bool) {
	for _, owned := range slices.Backward(c.owners.all()) {
		if owned.owner == s {
			return owned.last, true
		}
	}
	return 0, false
}

// redirect follows MOVED or ASK, and any other failure after which the map names another owner.
func (c *cluster) redirect(a attempt, key string, err error) (next attempt, again bool) {
	next = attempt{durable: a.durable}
	if target, asked := redis.IsAskError(err); asked {
		next.server, next.asking = c.serverAt(redirectTarget(target, a.server.address)), true
		return next, true
	}
	if target, moved := redis.IsMovedError(err); moved {
		c.owners.give(span{Slot(key), Slot(key), c.serverAt(redirectTarget(target, a.server.address))})
		c.refresh()
		c.deployment.heartbeat.beatSoon()
	} else if a.asking {
		return a, false
	}
	next.server = c.owners.of(Slot(key))
	return next, next.server != a.server && errors.Is(err, store.ErrUnavailable)
}

// dropMovedSlots takes a node's word for the slots that it no longer has. Its word for
// those that it has is worth nothing, since a deposed primary keeps claiming them.
func (c *cluster) dropMovedSlots(s *server, reply any) {
	for _, r := range parseSlots(reply, s.address).ranges {
		if r.owner == s.address {
			continue
		}
		for _, had := range c.owners.all() {
			if had.owner == s && had.first <= r.last && r.first <= had.last {
				c.owners.give(span{max(had.first, r.first), min(had.last, r.last), c.serverAt(r.owner)})
				c.deployment.heartbeat.beatSoon()
			}
		}
	}
}

func (c *cluster) follow(m slotMap) {
	changed := false
	for _, r := range m.ranges {
		changed = c.owners.give(span{r.first, r.last, c.serverAt(r.owner)}) || changed
	}
	c.mu.Lock()
	c.last = m
	c.mu.Unlock()
	if changed {
		c.deployment.heartbeat.beatSoon()
	}
}

func (c *cluster) refresh() {
	c.deployment.refreshOnce(&c.refreshing, func(ctx context.Context) { _, _ = c.ask(ctx) })
}

func (c *cluster) confirm(ctx context.Context, s *server, _ *view) (confirmation, error) {
	answer, err := c.ask(ctx)
	if err == nil && !slices.Contains(answer.primaries, s.address) {
		err = errNotNamed
	}
	return confirmation{sent: answer.sent}, err
}

// confirmPromotion does not count the new primary's own word. Of three primaries,
// the old one and a second could otherwise confirm the old one, while the new one
// and the third confirmed the new one.
func (c *cluster) confirmPromotion(ctx context.Context, x *examination) error {
	s := x.server
	answer, err := share(ctx, c.deployment, "ask the Cluster about "+s.address, func(context.Context) (agreement, error) {
		return c.poll(s.address)
	})
	if err == nil && !slices.Contains(answer.primaries, s.address) {
		err = errNotNamed
	}
	return err
}

func (c *cluster) countListed(ctx context.Context, x *examination) (int, error) {
	nodes := command("cluster", "nodes")
	if err := x.conn.exchange(ctx, 0, nodes); err != nil || nodes.Err() != nil && !isRefused(nodes.Err()) {
		return 0, Classify(cmp.Or(err, nodes.Err()))
	}
	listed, unassigned := countReplicas(text(nodes.Val()))
	// A primary that this node has replaced can still join it as a replica and be promoted, and
	// so can that primary's replicas. Until they join they are listed without slots, like nodes
	// that were just added. With no marker to remember them, all such nodes are expected.
	//
	// A restart hides that this node was promoted, so a client with short trust always does so.
	// Any other would stop until a new node became a replica, so it needs to see the promotion.
	if x.stored == "" && (x.info.WasReplica || c.deployment.hasShortTrust()) {
		listed += unassigned
	}
	return listed, nil
}

// allPrimaries fails unless a majority agrees on a map without holes. A node that
// has just joined may not know every primary.
func (c *cluster) allPrimaries(ctx context.Context) ([]*server, error) {
	answer, err := c.ask(ctx)
	if err == nil && !answer.isWhole() {
		err = store.Unavailable(errors.New("some slots of the Cluster have no known owner"))
	}
	if err != nil {
		return nil, err
	}
	servers := make([]*server, len(answer.primaries))
	for i, address := range answer.primaries {
		servers[i] = c.serverAt(address)
	}
	return servers, nil
}

// agreement is a map whose primaries a majority of them agrees on.
type agreement struct {
	slotMap
	sent time.Time
}

// ask returns as soon as a majority agrees, so a node that hangs costs nothing.
// Without a majority it still follows the most common answer, and fails.
func (c *cluster) ask(ctx context.Context) (agreement, error) {
	return share(ctx, c.deployment, "ask the Cluster", func(context.Context) (agreement, error) { return c.poll("") })
}

// poll is ask. promoted is the address of a primary whose vote does not count, or empty.
func (c *cluster) poll(promoted string) (agreement, error) {
	p := newPoll(c.deployment, c.readSlots)
	c.mu.Lock()
	last := c.last
	c.mu.Unlock()
	p.ask(last.primaries)

	var best slotMap
	heard, votes, bestCount := map[string]int{}, map[string]int{}, 0
	for from, m := range p.answers(slices.Concat(last.replicas, c.options.Addrs)) {
		p.ask(m.primaries)
		// Maps differ slot by slot during a resharding, but only a failover
		// takes a primary off the list.
		named := strings.Join(m.primaries, " ")
		if heard[named]++; heard[named] > bestCount {
			best, bestCount = m, heard[named]
		}
		if slices.Contains(m.primaries, from) && from != promoted {
			votes[named]++
		}
		if votes[named] >= votesNeeded(len(m.primaries), promoted != "") && (m.isWhole() || p.pending == 0) {
			c.follow(m)
			return agreement{m, p.sent}, nil
		}
	}
	if bestCount == 0 {
		return agreement{}, cmp.Or(p.failure, errNoSlots)
	}
	c.follow(best)
	return agreement{}, store.Unavailable(errors.New("no majority of the Cluster's primaries could be reached, or they disagree"))
}

func (c *cluster) readSlots(ctx context.Context, address string) (slotMap, error) {
	slots := command("cluster", "slots")
	if err := c.serverAt(address).pool.do(ctx, slots); err != nil || slots.Err() != nil {
		return slotMap{}, cmp.Or(err, Classify(slots.Err()))
	}
	if m := parseSlots(slots.Val(), address); len(m.primaries) > 0 {
		return m, nil
	}
	return slotMap{}, errNoSlots
}

// votesNeeded is a majority of the primaries. For a promotion it is enough of the
// others that every majority has one of them, or all if there are too few.
func votesNeeded(primaries int, promotion bool) int {
	if promotion {
		return min(primaries-primaries/2, primaries-1)
	}
	return primaries/2 + 1
}
