package redlock

import (
	"context"
	"math/bits"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/holdfast-lock/holdfast/internal/redis/redislocks"
	"github.com/holdfast-lock/holdfast/store"
)

// nodeSet has a bit for each node.
type nodeSet uint32

const maxNodes = 32

func (s nodeSet) size() int         { return bits.OnesCount32(uint32(s)) }
func (s nodeSet) has(node int) bool { return s>>node&1 == 1 }

type atomicNodeSet struct{ bits atomic.Uint32 }

func (s *atomicNodeSet) load() nodeSet               { return nodeSet(s.bits.Load()) }
func (s *atomicNodeSet) add(n nodeSet) (old nodeSet) { return nodeSet(s.bits.Or(uint32(n))) }
func (s *atomicNodeSet) remove(n nodeSet)            { s.bits.And(^uint32(n)) }

// kind decides which nodes a request goes to, and what their votes say about its attempt.
type kind uint8

const (
	kindPlain   kind = iota // has no attempt, and goes to every node
	kindAcquire             // puts the attempt's token on a node
	kindFence               // to the nodes that may have the token
	kindRenew               // likewise
	kindRelease             // likewise, and sent again until they have it
)

// request is one operation, put to the nodes.
type request struct {
	op      redislocks.Op
	kind    kind
	attempt *attempt
	except  nodeSet // those that are not asked

	round *round
	index int
}

// round is a batch of requests and each node's reply. It is shared by its callers,
// the first of whom go on while slow nodes are still answering.
type round struct {
	started time.Time
	// proposal is the time to take fences from (see clock), or noGrants.
	proposal int64
	requests []*request
	// A reply is written once, before its node is added to answered.
	replies  []reply
	answered atomicNodeSet

	mu      sync.Mutex
	changed chan struct{} // closed at the next reply that may decide something
}

type reply struct {
	err error
	// mature is set if the node has been up for longer than any lease lasts.
	mature bool
	votes  []vote
}

// progress is a round at one moment. Nodes in neither set are given up on.
type progress struct{ answered, awaited nodeSet }

// flush returns once enough nodes have answered to decide most requests.
func (q *quorum) flush(ctx context.Context, requests []*request) {
	q.hooks.Batch(len(requests))
	r := q.submit(requests)
	_ = q.await(ctx, r, 0, func(v progress) bool { // its callers see for themselves why it ended
		heard := r.heard(v.answered).size()
		return heard >= q.majority || heard+v.awaited.size() < q.majority
	})
}

func (q *quorum) submit(requests []*request) *round {
	r := &round{requests: requests, replies: make([]reply, len(q.nodes)), proposal: noGrants}
	for i, req := range requests {
		req.round, req.index = r, i
	}
	q.order.Lock()
	defer q.order.Unlock()
	r.started = time.Now()
	if slices.ContainsFunc(requests, func(req *request) bool { return req.kind == kindAcquire || req.kind == kindFence }) {
		r.proposal = q.clock.propose(r.started)
	}
	for _, n := range q.nodes {
		n.submit(r)
	}
	return r
}

func (r *round) answer(n *node, reply reply) {
	r.replies[n.index] = reply
	answered := r.answered.add(n.bit) | n.bit
	if reply.err == nil && answered.size() < n.quorum.majority {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.changed != nil {
		close(r.changed)
		r.changed = nil
	}
}

// heard returns the nodes among answered that did not fail.
func (r *round) heard(answered nodeSet) nodeSet {
	for node := range r.replies {
		if answered.has(node) && r.replies[node].err != nil {
			answered &^= 1 << node
		}
	}
	return answered
}

func (r *round) watch() <-chan struct{} {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.changed == nil {
		r.changed = make(chan struct{})
	}
	return r.changed
}

// await shows decided the round until it returns true, or no node is awaited.
// Until a majority has answered, each node has the whole timeout. After that, a
// node is awaited only if it has been silent for less than patience.
func (q *quorum) await(ctx context.Context, r *round, patience time.Duration, decided func(progress) bool) error {
	if answered := r.answered.load(); decided(progress{answered, q.all &^ answered}) {
		return nil
	}
	for {
		changed := r.watch()
		v, until := q.progress(r, patience)
		if decided(v) || v.awaited == 0 {
			return nil
		}
		timer := time.NewTimer(time.Until(until))
		select {
		case <-changed:
		case <-timer.C:
		case <-ctx.Done():
			return ctx.Err()
		case <-q.ctx.Done():
			return store.ErrClosed
		}
		timer.Stop()
	}
}

// progress also returns when the next node will be given up on.
func (q *quorum) progress(r *round, patience time.Duration) (v progress, until time.Time) {
	v.answered, until = r.answered.load(), r.started.Add(q.timeout)
	now, quorate := time.Now(), r.heard(v.answered).size() >= q.majority
	if !now.Before(until) {
		return v, until
	}
	for i, n := range q.nodes {
		if v.answered.has(i) {
			continue
		}
		// A node that is no longer busy has just answered, which ends the wait.
		if health := n.health(); quorate && health.busy() {
			limit := health.oldest.Add(patience + health.lastTrip)
			if health.failing || !now.Before(limit) {
				continue
			}
			if limit.Before(until) {
				until = limit
			}
		}
		v.awaited |= n.bit
	}
	return v, until
}

// stragglerWait is the patience for nodes whose answers are useful but not needed.
func (q *quorum) stragglerWait() time.Duration { return q.timeout / 4 }
