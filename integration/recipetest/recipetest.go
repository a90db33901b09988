// Package recipetest holds the tests that the stores with sessions share,
// beyond those of storetest.
package recipetest

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"fmt"
	"log/slog"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-lock/holdfast"
	"github.com/holdfast-lock/holdfast/integration/faultproxy"
	"github.com/holdfast-lock/holdfast/integration/testserver"
	"github.com/holdfast-lock/holdfast/store"
	"github.com/holdfast-lock/holdfast/store/storetest"
)

// Patience bounds every wait. It is long because a slow machine is not a fault.
const Patience = 30 * time.Second

// Deployment is a running server.
type Deployment struct {
	Addr string
	// Open returns a store that connects to addr.
	Open func(t *testing.T, addr string) store.Store
	// Leftovers returns the nodes or keys whose path contains marker.
	Leftovers func(t *testing.T, marker string) []string
}

// Harness connects storetest to the deployment.
func (d Deployment) Harness() storetest.Harness {
	return storetest.Harness{Leftovers: d.Leftovers, Connect: func(t *testing.T) storetest.Conn {
		proxy := faultproxy.Start(t, d.Addr)
		return storetest.Conn{Store: d.Open(t, proxy.Addr), Freeze: proxy.Freeze, Heal: proxy.Heal}
	}}
}

// Run runs the tests of the recipe.
func (d Deployment) Run(t *testing.T) {
	Together(t, map[string]func(*testing.T){
		"WallClocksDoNotMatter":    d.wallClocksDoNotMatter,
		"LostReplyToCreate":        d.lostReplyToCreate,
		"LostReplyToListing":       d.lostReplyToListing,
		"LostReplyToDelete":        d.lostReplyToDelete,
		"LateCreateLeavesNoGhost":  d.lateCreateLeavesNoGhost,
		"LateDeleteSparesTheNext":  d.lateDeleteSparesTheNext,
		"GrantOutlivesACut":        d.grantOutlivesACut,
		"ReleaseWakesOne":          d.releaseWakesOne,
		"WatchesAloneMoveTheLine":  d.watchesAloneMoveTheLine,
		"UnrenewedClaimsLapse":     d.unrenewedClaimsLapse,
		"CloseKeepsAHeldGrant":     d.closeKeepsAHeldGrant,
		"RefusedTryJoinsNoLine":    d.refusedTryJoinsNoLine,
		"BatchedFencesDiffer":      d.batchedFencesDiffer,
		"FencesRiseAcrossClients":  d.fencesRiseAcrossClients,
		"AtLeastTellsTheTimeLeft":  d.atLeastTellsTheTimeLeft,
		"OutageFailsATryAndSaysSo": d.outageFailsATry,
	})
}

// Together runs tests that mostly wait all at once, which t.Parallel would not.
func Together(t *testing.T, tests map[string]func(*testing.T)) {
	var running sync.WaitGroup
	for name, test := range tests {
		running.Go(func() { t.Run(name, test) })
	}
	running.Wait()
}

// Name returns a name, or a claim's ID, that no other test uses.
func Name() string {
	raw := make([]byte, store.IDLength/2)
	_, _ = rand.Read(raw)
	return hex.EncodeToString(raw)
}

// Context ends with the test, or when it has taken far too long.
func Context(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 2*Patience)
	t.Cleanup(cancel)
	return ctx
}

// Client returns a quiet client that is closed when the test ends.
func Client(t *testing.T, s store.Store, options ...holdfast.Option) *holdfast.Client {
	client := holdfast.New(s, append(options, holdfast.Logger(slog.New(slog.DiscardHandler)))...)
	t.Cleanup(func() { _ = client.Close() })
	return client
}

// Lock waits for name.
func Lock(t *testing.T, client *holdfast.Client, name string, options ...holdfast.Option) *holdfast.Lease {
	t.Helper()
	lease, err := client.Lock(Context(t), name, options...)
	require.NoError(t, err)
	return lease
}

// RequireBusy fails unless name is taken.
func RequireBusy(t *testing.T, client *holdfast.Client, name string, options ...holdfast.Option) {
	t.Helper()
	_, err := client.TryLock(Context(t), name, options...)
	require.ErrorIs(t, err, holdfast.ErrBusy)
}

// AwaitLine waits until name has that many holders and waiters.
func AwaitLine(t *testing.T, client *holdfast.Client, name string, holders, waiters int) (entry holdfast.Entry) {
	t.Helper()
	testserver.Await(t, "the line", func() (err error) {
		if entry, err = client.Inspect(t.Context(), name); err == nil && (len(entry.Holders) != holders || len(entry.Waiters) != waiters) {
			err = fmt.Errorf("it is %+v", entry)
		}
		return err
	})
	return entry
}

// Receive waits for a value.
func Receive[T any](t *testing.T, channel <-chan T, what string) (value T) {
	t.Helper()
	select {
	case value = <-channel:
	case <-time.After(Patience):
		t.Fatalf("timed out waiting for %s", what)
	}
	return value
}

// Enqueue starts a Lock, and returns its lease or, if it fails, nil.
func Enqueue(t *testing.T, client *holdfast.Client, name string, options ...holdfast.Option) <-chan *holdfast.Lease {
	ctx, granted := Context(t), make(chan *holdfast.Lease, 1)
	go func() {
		lease, _ := client.Lock(ctx, name, options...)
		granted <- lease
	}()
	return granted
}

// Pass waits for an enqueued Lock, and unlocks it.
func Pass(t *testing.T, granted <-chan *holdfast.Lease) {
	t.Helper()
	lease := Receive(t, granted, "the waiter to get the lock")
	require.NotNil(t, lease)
	require.NoError(t, lease.Unlock(t.Context()))
}

func (d Deployment) client(t *testing.T) *holdfast.Client { return Client(t, d.Open(t, d.Addr)) }

// proxied returns a client whose session is open.
func (d Deployment) proxied(t *testing.T) (*holdfast.Client, *faultproxy.Proxy) {
	proxy := faultproxy.Start(t, d.Addr)
	client := Client(t, d.Open(t, proxy.Addr))
	require.NoError(t, Lock(t, client, Name()).Unlock(t.Context()))
	return client, proxy
}

// bare returns a store with no client over it.
func (d Deployment) bare(t *testing.T, addr string) store.Store {
	s := d.Open(t, addr)
	s.Attach(storetest.Hooks())
	t.Cleanup(func() { require.NoError(t, s.Close()) })
	return s
}

// claim is a bare claim that notes its wakes.
type claim struct {
	store.Claim
	woken chan struct{}
}

func newClaim(name string, limit int) *claim {
	c := &claim{woken: make(chan struct{}, 1)}
	c.Claim = store.Claim{Name: name, ID: Name(), Queue: true, Terms: store.Terms{Limit: limit, TTL: 30 * time.Second}, Wake: func() {
		select {
		case c.woken <- struct{}{}:
		default:
		}
	}}
	return c
}

func (c *claim) acquire(t *testing.T, s store.Store) (state store.State) {
	t.Helper()
	testserver.Await(t, "an answer", func() (err error) {
		state, err = s.Acquire(t.Context(), &c.Claim)
		return err
	})
	return state
}

func (d Deployment) awaitNothingLeft(t *testing.T, name string) {
	t.Helper()
	// The wait is shorter than the default TTL, which would clean up by itself.
	for deadline := time.Now().Add(Patience / 2); ; time.Sleep(20 * time.Millisecond) {
		left := d.Leftovers(t, name)
		if len(left) == 0 {
			return
		}
		require.True(t, time.Now().Before(deadline), "left behind: %q", left)
	}
}
