package redlock

import (
	"encoding/binary"
	"encoding/hex"
	"sync"
	"sync/atomic"
	"time"

	"github.com/holdfast-lock/holdfast/internal/redis/redislocks"
	"github.com/holdfast-lock/holdfast/store"
)

// attempt is one vote on a claim, and its grant if the vote is won. Each has a
// token of its own, so the late roll-back of one cannot undo the next.
//
// A round points to the attempts of its requests. If those pointed to their earlier
// rounds, all rounds would stay in memory for as long as there was traffic. So an
// attempt keeps no request.
type attempt struct {
	target redislocks.Target
	claim  *store.Claim

	// These are set when the vote is won.
	grant store.State
	// unanimous is set if too many nodes were young for a majority to be enough. The
	// next holder will need them all too, so the release waits for all.
	unanimous bool

	// Each node's bit in these is written only by that node's goroutine.
	reached  atomicNodeSet // may have the token
	accepted atomicNodeSet // has said that it took the token
	inDoubt  atomicNodeSet // may yet get the token, on a connection that was given up
	lacking  atomicNodeSet // has lost the token

	ending atomic.Pointer[ending] // set by the first release
}

type ending struct {
	keepUntil time.Time // the end of AtLeast
	expiry    time.Time // when the token is gone by itself
}

func (a *attempt) longestHold() time.Duration { return max(a.claim.TTL, a.claim.Keep) }

// end stops the token from reaching any more nodes. It reports whether this is the first call.
func (a *attempt) end(now time.Time, keep time.Duration) bool {
	return a.ending.CompareAndSwap(nil, &ending{now.Add(keep), now.Add(a.longestHold())})
}

// lateRelease returns the release of an attempt that has ended, or nil if it has expired.
func (a *attempt) lateRelease(now time.Time, interop bool) *request {
	ending := a.ending.Load()
	if now.After(ending.expiry) {
		return nil
	}
	return &request{op: a.releaseOp(max(ending.keepUntil.Sub(now), 0), interop), kind: kindRelease, attempt: a}
}

// attempts are those that were won, by claim.
type attempts struct {
	tokenPrefix [store.IDLength/2 - 6]byte
	lastToken   atomic.Uint64

	mu      sync.Mutex
	byClaim map[string]*attempt
}

// newToken returns random bytes of this store and a 48-bit counter.
func (as *attempts) newToken() string {
	raw := binary.BigEndian.AppendUint64(make([]byte, 8, store.IDLength/2), as.lastToken.Add(1))
	copy(raw, as.tokenPrefix[:])
	return hex.EncodeToString(raw)
}

func (as *attempts) of(c *store.Claim) *attempt {
	as.mu.Lock()
	defer as.mu.Unlock()
	return as.byClaim[c.ID]
}

func (as *attempts) add(a *attempt) {
	as.mu.Lock()
	defer as.mu.Unlock()
	as.byClaim[a.claim.ID] = a
}

func (as *attempts) forget(a *attempt) {
	as.mu.Lock()
	defer as.mu.Unlock()
	if as.byClaim[a.claim.ID] == a {
		delete(as.byClaim, a.claim.ID)
	}
}
