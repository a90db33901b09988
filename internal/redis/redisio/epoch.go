package redisio

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/holdfast-lock/holdfast/internal/redis/trust"
	"github.com/holdfast-lock/holdfast/store"
)

// Epoch is the life of one server between two events at which it may have forgotten
// leases, such as restarts and promotions. Each client has its own value for it.
type Epoch struct {
	// Token is what MarkerKey must start with for a script to grant. It is empty
	// where the marker is in another slot, or there is none.
	Token, MarkerKey string
	Eviction         trust.Eviction

	server *server
	// scriptSuffix is set behind one address with many shards; see scriptFor.
	scriptSuffix string
	scripts      sync.Map
	// blocked is why the grace has not begun, if it has not. Nothing is granted then.
	blocked error
	// The grace ends between these two: a round trip blurs the server's clock. So that
	// they cannot overlap, old leases end by the first and new grants wait for the last.
	graceEndsFirst, graceEndsLast time.Time
	graceOver                     atomic.Bool // spares later calls the clock

	// renamed is set once the Sentinels have named the server in another failover than
	// the one in its marker. The next examination then ends this epoch.
	renamed atomic.Pointer[confirmation]

	// horizon is where short trust ends. Each confirmation moves it on.
	horizon *store.Horizon
	// confirmed is when the last confirmation was sent.
	confirmed latest
	// shortUntil is when the last lease with short trust expires. Until then the
	// heartbeat must go on confirming, although the replica may be back.
	shortUntil latest
	// lateUntil is until when a replica that missed a WAIT is not waited for.
	lateUntil latest
}

// Pause returns how long the server must still grant nothing, or why that is not known.
func (e *Epoch) Pause() (time.Duration, error) {
	if e.graceOver.Load() {
		return 0, nil
	}
	if e.blocked != nil {
		return 0, e.blocked
	}
	pause := e.server.deployment.Rules().Decide(trust.Evidence{GraceLeft: time.Until(e.graceEndsLast)}).Pause
	e.graceOver.Store(pause == 0)
	return pause, nil
}

// Recheck has the server examined before its next call, after a script found
// another token in the marker.
func (e *Epoch) Recheck() { e.server.suspect.Store(true) }

// latest is a time that only moves on. Its zero value is long ago.
type latest struct{ at atomic.Pointer[time.Time] }

func (l *latest) raise(t time.Time) {
	for {
		old := l.at.Load()
		if old != nil && !t.After(*old) || l.at.CompareAndSwap(old, &t) {
			return
		}
	}
}

func (l *latest) isAfter(t time.Time) bool {
	at := l.at.Load()
	return at != nil && at.After(t)
}
