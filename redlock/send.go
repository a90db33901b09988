package redlock

import (
	"time"

	"github.com/holdfast-lock/holdfast/internal/redis/redislocks"
	"github.com/holdfast-lock/holdfast/store"
)

// send puts rounds to the node in one round trip, and answers each of them.
func (n *node) send(rounds []*round) {
	n.ops, n.positions, n.batches = n.ops[:0], n.positions[:0], n.batches[:0]
	asked := rounds[:0]
	for _, r := range rounds {
		start := len(n.ops)
		for i, req := range r.requests {
			if op, needed := n.outgoing(req); needed {
				n.ops, n.positions = append(n.ops, op), append(n.positions, i)
			}
		}
		if len(n.ops) == start {
			r.answer(n, reply{votes: make([]vote, len(r.requests))})
			continue
		}
		asked, n.batches = append(asked, r), append(n.batches, redislocks.Batch{Ops: n.ops[start:], LastArg: r.proposal})
	}
	if len(asked) == 0 {
		return
	}
	sent := time.Now()
	n.server.Run(n.quorum.ctx, voteScript, n.batches)
	n.noteHealth(sent, time.Now())
	positions := n.positions
	for i, r := range asked {
		b := &n.batches[i]
		n.deliver(r, b, positions[:len(b.Ops)])
		positions = positions[len(b.Ops):]
	}
	clear(n.ops)
	clear(n.batches)
}

// deliver answers r from b, which had the requests of r at positions.
func (n *node) deliver(r *round, b *redislocks.Batch, positions []int) {
	votes := make([]vote, len(r.requests))
	for i, position := range positions {
		if b.Err == nil {
			votes[position] = voteOf(b.Answers[i])
		}
		n.incoming(r.requests[position], b, votes[position].outcome)
	}
	if b.Err != nil {
		n.fail(r, b.Err)
		return
	}
	r.answer(n, reply{mature: identityOf(b).uptime >= n.quorum.maxTTL, votes: votes})
}

// outgoing returns req as this node is to get it, and whether it need get it at all.
func (n *node) outgoing(req *request) (op redislocks.Op, needed bool) {
	a := req.attempt
	switch {
	case req.except&n.bit != 0:
		return op, false
	case req.kind == kindPlain:
		return req.op, true
	case req.kind == kindAcquire:
		// A release skips the nodes that its token has not reached. If this acquire
		// went out just after, the token would stay for its TTL. So the node is noted
		// before the end is looked for, and a release does the opposite: at least
		// one of the two sees the other.
		if before := a.reached.add(n.bit); a.ending.Load() != nil {
			a.reached.remove(n.bit &^ before)
			return op, false
		}
		return req.op, true
	case a.reached.load()&n.bit == 0:
		return op, false
	case req.kind == kindRelease && a.inDoubt.load()&n.bit != 0:
		// The acquire may still arrive, on the connection that was given up.
		return withTombstone(req.op, a.claim.TTL), true
	default:
		return req.op, true
	}
}

// incoming notes on the attempt of req what the node did with it.
func (n *node) incoming(req *request, b *redislocks.Batch, outcome outcome) {
	a := req.attempt
	switch req.kind {
	case kindAcquire:
		switch {
		case b.InDoubt:
			a.inDoubt.add(n.bit)
		case b.Err != nil || outcome == busy || outcome == foreign:
			a.reached.remove(n.bit &^ a.inDoubt.load() &^ a.accepted.load())
		default:
			a.accepted.add(n.bit)
			a.lacking.remove(n.bit)
		}
	case kindRenew:
		if outcome == gone {
			a.lacking.add(n.bit)
		}
	case kindRelease:
		if b.Err == nil && outcome != failed {
			a.reached.remove(n.bit)
		}
	}
}

// noteHealth takes in what a round trip said about the node itself.
func (n *node) noteHealth(sent, received time.Time) {
	var failure error
	var runID string
	for i := range n.batches {
		b := &n.batches[i]
		if id := identityOf(b); b.Err != nil {
			failure = b.Err
		} else if id.micros > 0 {
			// A node whose fences lead its clock would take no proposal below them.
			for _, answer := range b.Answers {
				if answer.Status == redislocks.Granted {
					id.micros = max(id.micros, answer.First)
				}
			}
			runID = id.runID
			n.quorum.clock.observe(id.micros, received)
			n.checkUptime(id.uptime)
		}
	}
	n.mu.Lock()
	wasFailing, isNew := n.state.failing, runID != "" && runID != n.runID
	if n.state.failing = failure != nil; failure == nil {
		n.state.lastTrip = min(received.Sub(sent), n.quorum.timeout)
	}
	if isNew {
		n.runID = runID
	}
	n.mu.Unlock()
	if isNew {
		n.checkDistinct(runID)
	}
	if failure != nil && !wasFailing && n.quorum.ctx.Err() == nil {
		n.quorum.hooks.Logger.Warn("holdfast: a Redlock node is failing", "node", n.index+1, "error", failure)
	}
}

func (n *node) checkUptime(uptime time.Duration) {
	if uptime < 0 && !n.warnedUptime {
		n.warnedUptime = true
		n.quorum.hooks.Logger.Warn("holdfast: a Redlock node refuses INFO, so it may have just restarted, "+
			"and counts only when all nodes agree", "node", n.index+1)
	}
}

// checkDistinct stops the store if two clients reach one server, which would vote twice.
func (n *node) checkDistinct(runID string) {
	for _, other := range n.quorum.nodes {
		other.mu.Lock()
		same := other != n && other.runID == runID
		other.mu.Unlock()
		if same {
			n.quorum.disable(store.Invalid("Redlock nodes %d and %d are the same server",
				min(n.index, other.index)+1, max(n.index, other.index)+1))
		}
	}
}
