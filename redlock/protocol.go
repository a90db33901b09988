package redlock

import (
	"cmp"
	_ "embed"
	"errors"
	"time"

	"github.com/holdfast-lock/holdfast/internal/redis/redislocks"
	"github.com/holdfast-lock/holdfast/store"
)

var (
	//go:embed verbs.lua
	verbsSource string
	//go:embed vote.lua
	voteSource string
	voteScript = redislocks.NewScript(verbsSource, voteSource)

	// verbs.lua describes these.
	verbRenew    = redislocks.NewVerb("renew")
	verbRollBack = redislocks.NewVerb("rollBack")
	verbLeave    = redislocks.NewVerb("leave")
	verbFence    = redislocks.NewVerb("fence")
	verbCopy     = redislocks.NewVerb("copy")
)

const (
	// statusWanted is WANTED in verbs.lua.
	statusWanted = 100
	// noGrants is the proposal of a round that needs no fences.
	noGrants = -1
	// markTTL is how long a node remembers a waiter that does not ask again.
	markTTL = 3 * recheck
)

var (
	errEvicted  = store.Unavailable(errors.New("the node has evicted its backup of the holders, and grants nothing for MaxTTL"))
	errBadReply = errors.New("holdfast: a Redlock node sent a reply that no script of ours makes")
)

// milliseconds rounds up, so that no lease is shorter than asked for.
func milliseconds(d time.Duration) int64 { return (d + time.Millisecond - 1).Milliseconds() }

// acquireOp asks for a grant. If a claim that waits is refused, the next release is announced.
func (a *attempt) acquireOp() redislocks.Op {
	op := redislocks.Op{Target: &a.target, Verb: redislocks.Acquire, First: milliseconds(a.longestHold())}
	if a.claim.Queue {
		op.Second = milliseconds(markTTL)
	}
	return op
}

// fenceOp records the fences of a grant, if the token still holds.
func (a *attempt) fenceOp(fence int64, spare int) redislocks.Op {
	return redislocks.Op{Target: &a.target, Verb: verbFence, First: fence, Second: int64(spare)}
}

// copyOp puts a grant on a node that lacks it.
func (a *attempt) copyOp(hold time.Duration) redislocks.Op {
	return redislocks.Op{Target: &a.target, Verb: verbCopy, First: milliseconds(hold), Second: a.grant.Fence}
}

func (a *attempt) renewOp(hold time.Duration) redislocks.Op {
	return redislocks.Op{Target: &a.target, Verb: verbRenew, First: milliseconds(hold)}
}

// releaseOp ends a grant after keep. With interop it leaves a gap for clients that poll.
func (a *attempt) releaseOp(keep time.Duration, interop bool) redislocks.Op {
	op := redislocks.Op{Target: &a.target, Verb: redislocks.Release, First: milliseconds(keep)}
	if interop {
		op.Verb = redislocks.Yield
	}
	return op
}

// rollBackOp takes back a vote that was lost. Unless it is quiet it wakes the waiters.
func (a *attempt) rollBackOp(quiet bool) redislocks.Op {
	if quiet {
		return redislocks.Op{Target: &a.target, Verb: verbRollBack}
	}
	return a.releaseOp(0, false)
}

// withTombstone makes a release or a roll-back refuse its token for d.
func withTombstone(op redislocks.Op, d time.Duration) redislocks.Op {
	op.Second = milliseconds(d)
	return op
}

// leaveOp ends a wait for name.
func (q *quorum) leaveOp(name string) redislocks.Op {
	target := q.format.Target(name, "", store.Terms{})
	return redislocks.Op{Target: &target, Verb: verbLeave}
}

func (q *quorum) breakOp(name string, now bool) redislocks.Op {
	target := q.format.Target(name, "", store.Terms{})
	op := redislocks.Op{Target: &target, Verb: redislocks.Break}
	if now {
		op.First = 1
	}
	return op
}

// outcome is how a node answered a request.
type outcome uint8

const (
	unasked outcome = iota
	done            // which includes a grant
	wanted          // done, for a release that someone was waiting for
	busy
	foreign // busy, with a holder that will not announce its release
	gone
	failed
)

// vote is one node's answer to one request.
type vote struct {
	outcome outcome
	// spare and fence describe a grant.
	spare uint8
	// holder tells apart those who refused a claim, and left is how long they last.
	holder uint32
	left   time.Duration
	fence  int64
	// err is set with failed. The request may have had its effect.
	err error
}

func voteOf(a redislocks.Answer) vote {
	switch a.Status {
	case redislocks.Granted:
		return vote{outcome: done, fence: a.First, spare: uint8(a.Second)}
	case redislocks.Busy, redislocks.Foreign:
		v := vote{outcome: busy, left: time.Duration(max(a.First, 0)) * time.Millisecond, holder: uint32(a.Second)}
		if a.Status == redislocks.Foreign {
			v.outcome = foreign
		}
		return v
	case redislocks.Paused:
		return vote{outcome: failed, err: errEvicted}
	case redislocks.Gone:
		return vote{outcome: gone}
	case statusWanted:
		return vote{outcome: wanted}
	case redislocks.Done:
		return vote{outcome: done}
	default:
		return vote{outcome: failed, err: cmp.Or(a.Err, errBadReply)}
	}
}

// identity is what a node says of itself in a round that may grant.
type identity struct {
	runID string
	// uptime errs on the low side, and is negative if the server does not say.
	uptime time.Duration
	// micros is its time, or zero in a round that grants nothing.
	micros int64
}

// identityOf reads the end of vote.lua's reply.
func identityOf(b *redislocks.Batch) (id identity) {
	if len(b.Rest) != 3 {
		return id
	}
	id.runID, _ = b.Rest[0].(string)
	id.micros, _ = b.Rest[2].(int64)
	// The server subtracts whole seconds, and so may count almost one too many.
	seconds, _ := b.Rest[1].(int64)
	if id.uptime = time.Duration(seconds) * time.Second; seconds > 0 {
		id.uptime -= time.Second
	}
	return id
}
