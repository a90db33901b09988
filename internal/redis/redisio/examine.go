package redisio

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/holdfast-lock/holdfast/internal/redis/trust"
	"github.com/holdfast-lock/holdfast/store"
)

// replicaPatience is how long a client may reach nothing but a replica
// before that counts as its setting and not as a failover.
const replicaPatience = 5 * time.Second

var errOnlyReplica = fmt.Errorf("%w: the client reaches only a replica; "+
	"give it the primary's address, and do not set ReplicaOnly", store.ErrUnsupported)

// examineAlone is examine for a caller that has no connection.
func (s *server) examineAlone(ctx context.Context) (*view, error) {
	c, err := s.pool.borrow(ctx)
	if err != nil {
		s.failed(err)
		return nil, err
	}
	defer s.pool.put(c)
	return s.examine(ctx, c)
}

// examine finds out, on c, which epoch the server is in and what replicas it has.
func (s *server) examine(ctx context.Context, c *conn) (*view, error) {
	wasSuspect := s.suspect.Swap(false)
	x := &examination{server: s, conn: c, last: s.view.Load(), view: &view{sent: time.Now(), address: c.address, peer: c.peer()}}
	err := x.run(ctx)
	if err == nil {
		err = x.adopt()
	}
	if err != nil {
		if wasSuspect {
			s.suspect.Store(true)
		}
		s.failed(err)
		return nil, err
	}
	c.epoch, c.epochText = x.epoch, x.info.Epoch()
	return x.view, nil
}

// examination is a view in the making. Its steps are read, findEpoch (in begin.go)
// and adopt (in view.go).
type examination struct {
	*view
	server *server
	conn   *conn
	last   *view // nil at first

	markerKey string // empty if there is no place for one
	stored    string // the marker's value
	observed  trust.Observation
	// The server's clock read observed.Now between these two.
	clockSent, clockRead time.Time
	// blocked is why the grace of a new epoch has not begun, if it has not.
	blocked error
	// shardLost is set if a shard behind the address has restarted; see shards.go.
	shardLost bool
}

func (x *examination) run(ctx context.Context) error {
	if err := x.read(ctx); err != nil || x.unidentified || x.refusal != nil {
		return err
	}
	x.observed.Server, x.evictedAt = x.info, x.sent
	if x.last != nil && x.info.Evicted == x.last.info.Evicted && x.info.Evicted >= 0 {
		x.evictedAt = x.last.evictedAt
	}
	if err := x.findEpoch(ctx); err != nil {
		return err
	}
	if err := x.restoreProbes(ctx); err != nil {
		return err
	}
	x.expected = x.marker.Expected(x.observed)
	return x.tryWait(ctx)
}

// tryWait finds out whether the server takes WAIT. Otherwise the first call would
// write what it then had to take back.
func (x *examination) tryWait(ctx context.Context) error {
	d := x.server.deployment
	if x.canWait = x.last != nil && x.last.canWait; x.canWait || d.Rules().Needed(x.expected) == 0 {
		return nil
	}
	wait := command("wait", 0, 1)
	if err := x.conn.exchange(ctx, 0, wait); err != nil {
		return Classify(err)
	}
	if _, err := readWait(wait); errors.Is(err, store.ErrUnsupported) {
		x.refusal = err
	} else {
		x.canWait = err == nil
	}
	return nil
}

// read asks the server about itself, in one round trip.
func (x *examination) read(ctx context.Context) error {
	s, d := x.server, x.server.deployment
	info, probes := command("info"), d.probes(false)
	commands := append(slices.Clone(probes), info)
	add := func(wanted bool, c *redis.Cmd) *redis.Cmd {
		if wanted {
			commands = append(commands, c)
		}
		return c
	}
	x.markerKey = s.markerKey()
	marker := add(x.markerKey != "", x.markerCommand())
	slots := add(d.Clustered(), command("cluster", "slots"))
	_, oneAddress := d.topology.(*address)
	sentinels := add(oneAddress && !d.topology.hasSentinels(), command("pubsub", "numsub", helloChannel))
	x.clockSent = time.Now()
	if err := x.conn.exchange(ctx, 0, commands...); err != nil {
		return Classify(err)
	}
	x.clockRead, x.shardLost = time.Now(), lostAProbe(probes)
	x.observed.Watched = integer(element(sentinels.Val(), 1)) > 0 || d.topology.hasSentinels()
	if d.Clustered() && slots.Err() == nil {
		d.cluster.dropMovedSlots(s, slots.Val())
	}

	if redis.HasErrorPrefix(marker.Err(), "CROSSSLOT") && probes == nil && oneAddress && d.hasLeases() {
		// The marker's two keys are in different slots, which only a server with shards minds.
		d.sharded.Store(true)
		return x.read(ctx)
	}
	if err := x.readInfo(info); err != nil {
		return err
	}
	err := x.readMarker(marker)
	if d.Clustered() && errors.Is(err, store.ErrUnavailable) {
		// The marker's slot is moving. A Cluster can do without: a client that knows
		// the epoch keeps it, and any other waits out a grace of its own.
		x.markerKey, err = "", nil
	}
	if x.markerKey == "" {
		x.observed.Now = time.Now().UnixMilli()
	}
	return err
}

func (x *examination) readInfo(info *redis.Cmd) error {
	s, rules := x.server, x.server.deployment.Rules()
	reply, err := info.Text()
	if err != nil && !isRefused(err) {
		return Classify(err)
	}
	x.info = trust.ParseInfo(reply)
	// An in-process test double, such as miniredis, answers but has no history.
	x.unidentified = x.info.Epoch() == "" && x.info.Role == ""
	switch {
	case err != nil && s.deployment.hasLeases() && rules.Grace > 0:
		x.refusal = fmt.Errorf("%w: Redis refuses INFO, so a restart or a failover would go unnoticed; allow it (in an ACL, +info), "+
			"or accept a second holder after those with the option Grace(0), grace=0 in a URL: %w", store.ErrUnsupported, err)
	case err != nil && rules.Grace > 0 && rules.Replicas == nil:
		x.refusal = fmt.Errorf("%w: Redis refuses INFO, so its replicas cannot be counted; allow it (in an ACL, +info), "+
			"or give their number with the option Replicas, replicas= in a URL: %w", store.ErrUnsupported, err)
	case x.info.Role == "slave":
		x.conn.close() // a new connection may reach the new primary
		return s.onReplica()
	case x.info.Role != "master" && x.info.Role != "":
		return fmt.Errorf("%w: the server's role is %q, and only a sole primary can keep a key to one owner", store.ErrUnsupported, x.info.Role)
	}
	return nil
}

// onReplica returns the error for a server that is a replica. During a failover that
// passes. But a client that has never reached anything else would retry for ever.
func (s *server) onReplica() error {
	now := time.Now()
	s.replicaSince.CompareAndSwap(nil, &now)
	_, oneAddress := s.deployment.topology.(*address)
	if oneAddress && s.view.Load() == nil && now.Sub(*s.replicaSince.Load()) >= replicaPatience {
		return errOnlyReplica
	}
	return store.Unavailable(replyError("READONLY the server is a replica"))
}
