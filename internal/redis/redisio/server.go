package redisio

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/holdfast-lock/holdfast/internal/redis/trust"
	"github.com/holdfast-lock/holdfast/store"
)

const (
	// maxSends bounds the sends of one call: MOVED, ASK and NOSCRIPT may each add one.
	maxSends = 6
	// maxRuns bounds the connections that calls outside a Lane take up.
	maxRuns = 16
)

// server is one primary, whichever machine that is at the moment.
type server struct {
	deployment *Deployment
	address    string // in a Cluster
	pool       *pool
	runs       chan struct{} // has a value for each Run in progress

	adopting sync.Mutex           // orders changes of view
	view     atomic.Pointer[view] // nil before the first examination
	// suspect is set when the view must not be used without another examination.
	suspect atomic.Bool

	// replicaSince is when a server that has never answered as a primary first
	// answered as a replica.
	replicaSince atomic.Pointer[time.Time]
	beating      atomic.Bool
}

// newServer calls locate before each dial.
func newServer(d *Deployment, address string, locate func(context.Context) (endpoint, error)) *server {
	s := &server{deployment: d, address: address, runs: make(chan struct{}, maxRuns)}
	s.pool = d.newPool(1, func(ctx context.Context) (*conn, error) {
		e, err := locate(ctx)
		if err != nil {
			return nil, err
		}
		return d.dial(ctx, e, d.heartbeat.beatSoon)
	})
	return s
}

// failed acts on a failure that a restart or a failover could explain. Holders have
// only the grace to learn of one, so nothing waits for its usual turn.
func (s *server) failed(err error) {
	if !errors.Is(err, store.ErrUnavailable) || isReply(err) && !isReplica(err) && !redis.HasErrorPrefix(err, "CLUSTERDOWN") {
		return
	}
	s.pool.dropIdle()
	s.deployment.topology.refresh()
	s.deployment.heartbeat.beatSoon()
}

// attempt is how to send calls: to which server, and in which form.
type attempt struct {
	server     *server
	durable    bool
	asking     bool // the server is importing the slot
	withSource bool // the server lacks the script
}

// run sends calls in one round trip and returns their results in order. Those
// that were turned away before they ran take further round trips.
func (s *server) run(ctx context.Context, calls []Call, durable bool) []Result {
	return attempt{server: s, durable: durable}.run(ctx, calls, maxSends)
}

func (a attempt) run(ctx context.Context, calls []Call, sendsLeft int) []Result {
	results := a.send(ctx, calls)
	var resends map[attempt][]int
	for i := range results {
		if results[i].Err == nil || results[i].InDoubt {
			continue
		}
		if next, again := a.after(&calls[i], results[i].Err); again && sendsLeft > 1 {
			if resends == nil {
				resends = map[attempt][]int{}
			}
			resends[next] = append(resends[next], i)
		}
	}
	for next, positions := range resends {
		again := make([]Call, len(positions))
		for i, position := range positions {
			again[i] = calls[position]
		}
		for i, result := range next.run(ctx, again, sendsLeft-1) {
			results[positions[i]] = result
		}
	}
	return results
}

// after returns how to resend a call that certainly did not run.
func (a attempt) after(call *Call, err error) (next attempt, again bool) {
	switch cluster := a.server.deployment.cluster; {
	case errors.Is(err, errSuperseded):
		return a, true
	case redis.HasErrorPrefix(err, "NOSCRIPT") && !a.withSource:
		// Behind a proxy the connection outlives a restart, and this is its first sign.
		a.server.suspect.Store(true)
		a.withSource = true
		return a, true
	case cluster != nil:
		return cluster.redirect(a, call.routeKey(), err)
	default:
		return a, false
	}
}

func (a attempt) send(ctx context.Context, calls []Call) []Result {
	s, d := a.server, a.server.deployment
	c, err := s.pool.get(ctx)
	if err != nil {
		s.failed(err)
		return failAll(calls, err)
	}
	defer s.pool.put(c)

	var v *view
	var epoch *Epoch
	var acks replicaWait
	if a.durable || d.hasLeases() || slices.ContainsFunc(calls, Call.needsEpoch) {
		if v, err = s.viewOn(ctx, c); err == nil && a.durable {
			acks, err = s.planWait(ctx, v, calls)
		}
		if err != nil {
			return failAll(calls, err)
		}
		epoch = v.epoch
	}

	commands := make([]*redis.Cmd, 0, len(calls)+len(acks.commands)+1)
	stride := 1
	for i := range calls {
		if a.asking {
			// It admits the next command, and only that one, to an importing slot.
			commands, stride = append(commands, command("asking")), 2
		}
		commands = append(commands, calls[i].command(epoch, a.withSource))
	}
	commands = append(commands, acks.commands...)
	sent := time.Now()
	var info *redis.Cmd
	if v == nil && (a.withSource || sent.Sub(c.epochRead) > viewLife) {
		info = command("info")
		commands = append(commands, info)
	}
	if a.durable {
		d.heartbeat.track(calls, epoch, sent)
		defer d.heartbeat.answered()
	}
	failure := c.exchange(ctx, acks.timeout, commands...)
	if failure == nil && info != nil {
		c.epochText, c.epochRead = trust.ParseInfo(text(info.Val())).Epoch(), sent
	}

	results, ran := make([]Result, len(calls)), false
	for i := range results {
		reply, err := commands[(i+1)*stride-1].Result()
		if failure != nil {
			reply, err = nil, failure
		} else if errors.Is(err, redis.Nil) {
			err = nil
		}
		results[i] = Result{Reply: reply, Err: Classify(err), InDoubt: mayHaveRun(err), Sent: sent, Epoch: c.epochText, In: epoch}
		if ran = ran || err == nil; isReplica(err) {
			c.close() // a new connection may reach the new primary
		}
	}
	if !ran {
		s.failed(results[0].Err)
	} else if a.durable {
		horizon, unacknowledged := acks.conclude(ctx, c)
		for i := range results {
			results[i].Replicated, results[i].Horizon, results[i].Unacknowledged = acks.replicated, horizon, unacknowledged
		}
	}
	return results
}
