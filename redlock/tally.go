package redlock

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/holdfast-lock/holdfast/store"
)

// tally is the votes on one request at one moment. It decides without I/O.
type tally struct {
	nodes int
	// A node is in one of these sets, or has failed or been given up on. gone is those
	// that lack the token, and unasked those that it was never sent to.
	yes, busy, gone, unasked, awaited nodeSet
	// mature is the nodes that have been up for MaxTTL, and so have forgotten no live
	// lease. The others are young.
	mature nodeSet

	// fence is the highest offered, by agreed nodes, each with at least spare fences after it.
	fence         int64
	spare, agreed int
	// wanted and foreign are set if any vote had that outcome.
	wanted, foreign bool
}

func (req *request) tally(v progress) tally {
	t := tally{nodes: len(req.round.replies), awaited: v.awaited}
	for node := range t.nodes {
		if !v.answered.has(node) || req.round.replies[node].err != nil {
			continue
		}
		reply := &req.round.replies[node]
		t.count(1<<node, reply.mature, &reply.votes[req.index])
	}
	return t
}

func (t *tally) count(node nodeSet, mature bool, vote *vote) {
	if mature {
		t.mature |= node
	}
	switch vote.outcome {
	case done, wanted:
		t.yes |= node
		t.wanted = t.wanted || vote.outcome == wanted
		if vote.fence > t.fence {
			t.fence, t.spare, t.agreed = vote.fence, int(vote.spare), 1
		} else if vote.fence == t.fence {
			t.spare, t.agreed = min(t.spare, int(vote.spare)), t.agreed+1
		}
	case busy, foreign:
		t.busy |= node
		t.foreign = t.foreign || vote.outcome == foreign
	case gone:
		t.gone |= node
	case unasked:
		t.unasked |= node
	}
}

func (t tally) isMajority(nodes nodeSet) bool { return nodes.size() > t.nodes/2 }

// blocks reports whether the other nodes are too few for a majority.
func (t tally) blocks(nodes nodeSet) bool { return t.nodes-nodes.size() <= t.nodes/2 }

// won reports whether an acquire is granted: by a majority that cannot have
// forgotten a live lease, or by all.
func (t tally) won() bool { return t.isMajority(t.yes&t.mature) || t.yes.size() == t.nodes }

// refused reports whether an acquire that was not won is busy, not unavailable.
func (t tally) refused() bool { return t.busy != 0 && t.isMajority(t.yes|t.busy) }

// acquireDecided reports whether no awaited vote can change won, or refused after that.
func (t tally) acquireDecided() bool {
	best := t
	best.yes, best.mature = t.yes|t.awaited, t.mature|t.awaited
	return t.won() || !best.won() && (t.refused() || t.awaited == 0 || !t.isMajority(t.yes|t.busy|t.awaited))
}

// lost reports whether the token is certainly on no majority.
func (t tally) lost() bool { return t.blocks(t.gone | t.unasked) }

// holdDecided is acquireDecided for a renewal or a fence. Young nodes count: one that
// has the token got it since its restart, and refuses every rival.
func (t tally) holdDecided() bool {
	return t.isMajority(t.yes) || t.lost() || !t.isMajority(t.yes|t.awaited) && !t.blocks(t.gone|t.unasked|t.awaited)
}

// holder reports whether one party refused the request on a majority,
// and how long it lasts on the first of them. Otherwise the vote was split.
func (req *request) holder(t tally) (held bool, left time.Duration) {
	for node := range t.nodes {
		if !t.busy.has(node) {
			continue
		}
		vote, same := req.round.replies[node].votes[req.index], nodeSet(0)
		for other := range t.nodes {
			if t.busy.has(other) && req.round.replies[other].votes[req.index].holder == vote.holder {
				same |= 1 << other
			}
		}
		if left = vote.left; t.isMajority(same) {
			return true, left
		}
	}
	return false, left
}

// failure explains why too few nodes answered req. It is final if the nodes that
// waiting cannot cure are enough to block every vote.
func (req *request) failure(t tally) error {
	answered := req.round.answered.load()
	errs := make([]error, t.nodes)
	for node := range errs {
		switch reply := &req.round.replies[node]; {
		case (t.yes | t.busy | t.gone | t.unasked | t.awaited).has(node):
		case !answered.has(node):
			errs[node] = errSilent
		case reply.err != nil:
			errs[node] = reply.err
		case reply.votes[req.index].err != nil:
			errs[node] = reply.votes[req.index].err
		default:
			errs[node] = errSilent // it answered after the decision
		}
	}
	var remark string
	if young := (t.yes &^ t.mature).size(); req.kind == kindAcquire && t.isMajority(t.yes) {
		remark = fmt.Sprintf("; %d of the others may have restarted within MaxTTL, and count only if all nodes agree", young)
	}
	return nodeErrors(errs, remark)
}

// nodeErrors sums up errs, which has an entry for each node.
func nodeErrors(errs []error, remark string) error {
	var causes []string
	var final error
	finals := 0
	for node, err := range errs {
		if err == nil {
			continue
		}
		if !errors.Is(err, store.ErrUnavailable) {
			final, finals = fmt.Errorf("node %d: %w", node+1, err), finals+1
		}
		causes = append(causes, fmt.Sprintf("node %d: %s", node+1, strings.TrimPrefix(err.Error(), store.ErrUnavailable.Error()+": ")))
	}
	if len(errs)-finals <= len(errs)/2 {
		return fmt.Errorf("%d of %d Redlock nodes cannot be used; %w", finals, len(errs), final)
	}
	return fmt.Errorf("%w: %d of %d Redlock nodes failed (%s)%s",
		store.ErrUnavailable, len(causes), len(errs), strings.Join(causes, "; "), remark)
}
