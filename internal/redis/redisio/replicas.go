package redisio

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/holdfast-lock/holdfast/internal/redis/trust"
	"github.com/holdfast-lock/holdfast/store"
)

const (
	// longestWait is how long replicas may take to acknowledge a write.
	longestWait = time.Second
	// longestLeaseWait is shorter, since a lease can do with short trust.
	longestLeaseWait = 500 * time.Millisecond
	// lateFor is how long a replica that missed a WAIT is not waited for. By then
	// INFO shows its lag, if it is still silent.
	lateFor = 3 * time.Second
)

// ErrShortfall is matched when too few replicas are online or acknowledged a write.
var ErrShortfall = errors.New("too few replicas")

// replicaWait is the wait for replicas that follows one durable batch. planWait makes
// it before the batch is sent, and conclude says afterwards how far the batch is trusted.
type replicaWait struct {
	server *server
	view   *view
	// replicated is set if writes on this server need acknowledgements.
	replicated bool
	// needed is how many replicas are waited for, and timeout for how long.
	needed  int
	timeout time.Duration
	// commands follow the batch on its connection; see waitCommands.
	commands []*redis.Cmd

	// These describe the batch.
	shortestTTL, longestTTL time.Duration
	writesData              bool
}

// lacksReplica reports whether a WAIT would probably not earn full trust soon.
func (v *view) lacksReplica() bool {
	return v.expected > 0 && (v.info.Responsive < v.expected || v.epoch.lateUntil.isAfter(time.Now()))
}

func (v *view) evidence(acknowledged int) trust.Evidence {
	return trust.Evidence{Expected: v.expected, Acknowledged: acknowledged, ShortTrustLeft: time.Until(v.epoch.horizon.Time())}
}

// planWait decides what to ask of the replicas, and fails if no answer would do.
func (s *server) planWait(ctx context.Context, v *view, calls []Call) (replicaWait, error) {
	rules := s.deployment.Rules()
	w := replicaWait{server: s, view: v, needed: rules.Needed(v.expected)}
	if w.replicated = w.needed > 0; v.refusal != nil || !w.replicated {
		return w, v.refusal
	}
	for i := range calls {
		if w.writesData = w.writesData || calls[i].writesData; calls[i].longest > 0 {
			w.shortestTTL, w.longestTTL = min(cmp.Or(w.shortestTTL, calls[i].shortest), calls[i].shortest), max(w.longestTTL, calls[i].longest)
		}
	}
	if rules.Replicas == nil && v.lacksReplica() {
		if err := w.doWithoutMissing(ctx); err != nil || w.needed == 0 {
			return w, err
		}
	}
	// A long wait would use up the lease that it is for. But where short trust is
	// not to be had, a wait that is too short loses the lease altogether.
	switch {
	case w.shortestTTL == 0:
		w.timeout = longestWait
	case rules.Grace == 0 || rules.Replicas != nil:
		w.timeout = min(longestWait, w.shortestTTL/3)
	default:
		w.timeout = min(longestLeaseWait, w.shortestTTL/10)
	}
	w.commands = w.waitCommands(w.timeout, w.longestTTL == 0 && !w.writesData)
	return w, nil
}

// doWithoutMissing lowers w.needed, since waiting for a replica that is down would
// stop all work. But that replica may be the new primary, so the server must be confirmed.
func (w *replicaWait) doWithoutMissing(ctx context.Context) error {
	s, d, v := w.server, w.server.deployment, w.view
	unconfirmed := s.confirmForBatch(ctx, v, w.shortestTTL)
	if errors.Is(unconfirmed, errSuperseded) {
		return unconfirmed
	}
	hasLeases, confirmed := d.hasLeases(), unconfirmed == nil
	if hasLeases {
		confirmed = d.Rules().Decide(v.evidence(0)).Trust != trust.None
	}
	switch {
	case !confirmed:
	case w.writesData:
		// No grace makes up for lost data, so wait for the replicas that respond.
		w.needed = v.info.Responsive
	case hasLeases:
		// Short trust needs no replica, because the heartbeat can end the leases early.
		w.needed = 0
	default:
		// Nothing takes this write back later, so it needs every replica that is left.
		w.needed = max(v.info.Connected, 1)
	}
	if v.info.Connected >= w.needed {
		return nil
	}
	if time.Since(v.sent) > troubledViewLife {
		s.suspect.Store(true) // so that the replica's return is noticed soon
	}
	return shortfall(v.info.Connected, w.needed, "are online", unconfirmed)
}

// waitCommands ends with WAIT and INFO. With write set it starts with a write of its
// own: from Redis 7.2 WAIT covers only what its connection wrote, and a call that
// only read may still report another's write.
func (w *replicaWait) waitCommands(timeout time.Duration, write bool) (commands []*redis.Cmd) {
	if write {
		if key := w.server.markerKey(); key != "" {
			commands = append(commands, command("set", key+"\xff", 1), command("del", key+"\xff"))
		}
	}
	// A timeout of zero would mean for ever.
	return append(commands, command("wait", w.needed, max(timeout.Milliseconds(), 1)), command("info", "replication"))
}

// conclude says how far a batch that has run on c can be relied on: fully if it
// returns neither a horizon nor an error, up to the horizon under short trust, and
// not at all with an error.
func (w *replicaWait) conclude(ctx context.Context, c *conn) (*store.Horizon, error) {
	if !w.replicated {
		return nil, nil
	}
	d, v := w.server.deployment, w.view
	acknowledged, connected, err := w.count(ctx, c)
	if err != nil {
		return nil, err
	}
	// A replica that has attached since the view was made could be promoted too.
	rules, expected := d.Rules(), max(v.expected, connected)
	tooFew := func(unconfirmed error) error {
		return shortfall(acknowledged, rules.Needed(expected), "acknowledged the write", unconfirmed)
	}
	if !d.hasLeases() {
		if newcomers := rules.Needed(expected) - rules.Needed(v.expected); acknowledged < w.needed+newcomers {
			d.topology.refresh()
			return nil, tooFew(nil)
		}
		return nil, nil
	}

	decide := func() trust.Level {
		evidence := v.evidence(acknowledged)
		evidence.Expected = expected
		return rules.Decide(evidence).Trust
	}
	level := decide()
	if level == trust.Full {
		return nil, w.checkNotDeposed(ctx, c)
	}
	if w.needed > 0 {
		v.epoch.lateUntil.raise(time.Now().Add(lateFor))
	}
	if level == trust.None {
		if unconfirmed := w.server.confirmForBatch(ctx, v, w.shortestTTL); decide() == trust.None {
			return nil, tooFew(unconfirmed)
		}
	}
	v.epoch.shortUntil.raise(time.Now().Add(w.longestTTL))
	return v.epoch.horizon, nil
}

// checkNotDeposed examines the server again if, since the view was made, a replica
// has had the time to be promoted by Sentinel, to grant, and to come back. Its
// acknowledgement would then prove nothing; see [trust.Marker.MayHaveBeenDeposed].
func (w *replicaWait) checkNotDeposed(ctx context.Context, c *conn) error {
	d, v := w.server.deployment, w.view
	// A replica still looks responsive for two seconds, which is two thirds of the grace.
	if !v.marker.Watched || !d.hasShortTrust() || d.policy.Replicas != nil ||
		v.info.Responsive >= v.expected && time.Since(v.sent) < d.Rules().Grace/3 {
		return nil
	}
	fresh, err := w.server.examine(ctx, c)
	if err == nil && fresh.epoch != v.epoch {
		return errSuperseded
	}
	return err
}

// count returns how many replicas have the batch, and how many are connected now.
func (w *replicaWait) count(ctx context.Context, c *conn) (acknowledged, connected int, err error) {
	if w.needed == 0 {
		return 0, 0, nil
	}
	for _, write := range w.commands[:len(w.commands)-2] {
		if err := write.Err(); err != nil {
			w.server.suspect.Store(true)
			return 0, 0, Classify(err)
		}
	}
	if acknowledged, err = readWait(w.commands[len(w.commands)-2]); err != nil || w.view.unidentified {
		return acknowledged, 0, err
	}
	now, _, err := w.readInfo(w.commands)
	if tools := max(now.Tools, w.view.info.Tools); err == nil && tools > 0 {
		if acknowledged >= w.needed && acknowledged-tools < max(w.needed, now.Connected) {
			return w.countByOffset(ctx, c, now.Offset)
		}
		acknowledged = max(acknowledged-tools, 0)
	}
	return acknowledged, now.Connected, err
}

// countByOffset is count for when a backup tool may have stood in for a replica. WAIT
// does not say who answered, but INFO shows each replica's offset. The write and the
// WAIT only make them report it.
func (w *replicaWait) countByOffset(ctx context.Context, c *conn, offset int64) (acknowledged, connected int, err error) {
	deadline := time.Now().Add(w.timeout)
	for pause := time.Millisecond; ; pause *= 2 {
		commands := w.waitCommands(time.Until(deadline), true)
		if err := c.exchange(ctx, w.timeout, commands...); err != nil {
			return 0, 0, Classify(err)
		}
		now, reply, err := w.readInfo(commands)
		acknowledged = trust.ReplicasAt(reply, offset)
		if err != nil || acknowledged >= w.needed || time.Until(deadline) < pause {
			return acknowledged, now.Connected, err
		}
		sleep(ctx, pause)
	}
}

// readInfo reads the INFO that ends commands.
func (w *replicaWait) readInfo(commands []*redis.Cmd) (now trust.Info, reply string, err error) {
	if reply, err = commands[len(commands)-1].Text(); err != nil {
		return now, "", Classify(err)
	}
	now, before := trust.ParseInfo(reply), w.view.info
	if now.Connected != before.Connected || now.Tools != before.Tools || now.ReplID != before.ReplID {
		w.server.suspect.Store(true)
	}
	// A proxy may have sent the batch to another server than the one examined.
	if now.Role != before.Role || now.ReplID != before.ReplID {
		return now, "", errSuperseded
	}
	return now, reply, nil
}

func readWait(wait *redis.Cmd) (int, error) {
	count, err := wait.Int()
	if isRefused(err) {
		return 0, fmt.Errorf("%w: Redis refuses WAIT, so nothing shows that a write would survive a failover; "+
			"allow WAIT, or accept the risk with the option Replicas(0), replicas=0 in a URL: %w", store.ErrUnsupported, err)
	}
	return count, Classify(err)
}

func shortfall(have, needed int, state string, unconfirmed error) error {
	err := fmt.Errorf("%w: %d of %d %s", ErrShortfall, have, needed, state)
	if unconfirmed != nil {
		// Only its text: whatever it was, waiting may cure the shortfall.
		err = fmt.Errorf("%w, and nothing confirms that the server is still the primary: %s", err, unconfirmed.Error())
	}
	return store.Unavailable(err)
}
