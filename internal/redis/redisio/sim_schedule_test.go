package redisio

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/holdfast-lock/holdfast"
	"github.com/holdfast-lock/holdfast/internal/redis/trust"
)

const (
	simClients, simNames = 3, 2
	simTTL               = 10 * time.Second
	// Faults begin between these two times, and last for up to longestFault.
	firstFault, lastFault, longestFault = 4 * time.Second, 16 * time.Second, 12 * time.Second
	// recovery is how soon after the last fault every client must have had a lock:
	// time for Sentinels to correct a server, for a grace, and for a lost release to expire.
	recovery = 40 * time.Second
)

// schedule is one run: clients that compete for a few names while faults strike.
// world.mu guards it.
type schedule struct {
	*world
	family family

	holders   [simNames][]*holdfast.Lease
	lastFence [simNames]int64
	// served is when each client last had a lock.
	served [simClients]time.Time
	healed time.Time

	grants, lost int
	// secondHolder and failure are the first of their kind.
	secondHolder, failure string
}

// simulate runs the schedule of a seed. The seed fixes the deployment and when
// faults strike; the client's own jitter still varies.
func simulate(t *testing.T, s setup, f family, seed uint64) (r *schedule) {
	synctest.Test(t, func(*testing.T) {
		r = &schedule{world: newWorld(seed, s), family: f}
		ctx, stop := context.WithCancel(context.Background())
		var running, faults sync.WaitGroup
		r.change(func() {
			for i := range simClients {
				on := r.newHost(fmt.Sprint("client", i))
				running.Go(func() { r.runClient(ctx, i, on) })
			}
			for range 1 + r.IntN(5) {
				strike, at, lasts := pick(r.world, f.faults), r.between(firstFault, lastFault), r.between(0, longestFault)
				faults.Go(func() {
					var end func()
					time.Sleep(at)
					r.change(func() { end = strike(r.world) })
					time.Sleep(lasts)
					r.change(end)
				})
			}
		})
		running.Go(func() { r.run(ctx.Done()) })
		faults.Wait()
		r.awaitRecovery()
		stop()
		running.Wait()
		time.Sleep(time.Minute) // a goroutine that is left after this fails the test
	})
	return r
}

func (r *schedule) fail(format string, args ...any) {
	if r.note(format, args...); r.failure == "" {
		r.failure = fmt.Sprintf(format, args...)
	}
}

// awaitRecovery keeps a store that grants nothing from passing.
func (r *schedule) awaitRecovery() {
	r.change(func() { r.healed = time.Now() })
	for waiting := true; waiting; {
		time.Sleep(time.Second / 2)
		r.change(func() {
			starved := slices.IndexFunc(r.served[:], r.healed.After)
			if waiting = starved >= 0; waiting && time.Since(r.healed) > recovery {
				r.fail("client%d has had no lock since the faults ended", starved)
				waiting = false
			}
		})
	}
}

// draw returns a time up to most, and a tenth of that once the faults are over.
func (r *schedule) draw(most time.Duration) time.Duration {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.healed.IsZero() {
		most /= 10
	}
	return r.jitter.between(0, most)
}

// runClient replaces its process now and then, since a new one knows nothing of the past.
func (r *schedule) runClient(ctx context.Context, client int, on *host) {
	for ctx.Err() == nil {
		s := r.newStore(on)
		locks := holdfast.New(s, holdfast.TTL(simTTL), holdfast.Logger(slog.New(slog.DiscardHandler)))
		r.change(func() { r.note("%s starts, as a %T", on.name, s.deployment.topology) })
		retires := time.Now().Add(trust.DefaultGrace + r.draw(30*time.Second))
		var workers sync.WaitGroup
		for name := range simNames {
			workers.Go(func() {
				for ctx.Err() == nil && time.Now().Before(retires) {
					r.try(ctx, locks, client, name)
					sleep(ctx, 100*time.Millisecond+r.draw(2*time.Second))
				}
			})
		}
		workers.Wait()
		_ = locks.Close() // what it could not release expires
	}
}

func (r *schedule) try(ctx context.Context, locks *holdfast.Client, client, name int) {
	started := time.Now()
	lease, err := locks.TryLock(ctx, strconv.Itoa(name))
	r.mu.Lock()
	if took := time.Since(started); r.family.gentle && ctx.Err() == nil && started.Sub(r.began) > firstFault &&
		(took > trust.DefaultGrace || err != nil && !errors.Is(err, holdfast.ErrBusy)) {
		r.fail("client%d's try took %v: %v", client, took, err)
	}
	if err == nil {
		r.granted(lease, client, name)
	}
	r.mu.Unlock()
	if err != nil {
		return
	}
	sleep(lease.Context(), r.draw(12*time.Second))
	lost := context.Cause(lease.Context())

	r.mu.Lock()
	r.holders[name] = slices.DeleteFunc(r.holders[name], func(l *holdfast.Lease) bool { return l == lease })
	if !errors.Is(lost, holdfast.ErrLost) {
		r.note("client%d unlocks %d", client, name)
	} else if r.lost++; r.family.gentle {
		r.fail("client%d lost %d: %v", client, name, lost)
	} else {
		r.note("client%d lost %d: %v", client, name, lost)
	}
	r.mu.Unlock()
	_ = lease.Unlock(ctx) // if that fails, it expires
}

// granted checks a new lease against those before it.
func (r *schedule) granted(lease *holdfast.Lease, client, name int) {
	r.grants, r.served[client] = r.grants+1, time.Now()
	r.note("client%d holds %d, trusted for %v", client, name, time.Until(lease.Until()))
	for _, other := range r.holders[name] {
		if left := time.Until(other.Until()); left > 0 && r.secondHolder == "" {
			r.fail("name %d has a second holder, while the first is trusted for %v more", name, left)
			r.secondHolder = r.failure
		}
	}
	if lease.Fence() <= r.lastFence[name] {
		r.fail("the fence of name %d fell by %d", name, r.lastFence[name]-lease.Fence())
	}
	r.holders[name], r.lastFence[name] = append(r.holders[name], lease), lease.Fence()
}
