package holdfast

import (
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	"os"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/holdfast-lock/holdfast/internal/piggyback"
	"github.com/holdfast-lock/holdfast/store"
)

// Client takes locks in one store. It is safe for concurrent use, and a process
// needs only one: its goroutines then share round trips and places in line.
type Client struct {
	store    store.Store
	defaults settings
	unusable error // why New could not make a working client
	logger   *slog.Logger
	observer Observer
	host     string
	pid      int
	origin   time.Time // long enough ago that every instant is positive

	idPrefix [idPrefixBytes]byte

	// accepting ends when Shutdown or Close starts, open when Close starts, and
	// running when the store is closed.
	accepting, open, running         context.Context
	stopAccepting, endWaits, endWork context.CancelFunc
	acquireTimeouts, releaseTimeouts timeouts
	writeTimeouts                    timeouts
	// Renewals have their own pool, so that no other work can starve them.
	renewals, cleanups pool
	close              func() error

	// lastDoubt is when the latest of doubts was raised, for readers without mu.
	lastDoubt atomic.Int64
	closedAt  atomic.Int64          // when Close started; written under mu
	waiting   atomic.Int64          // calls that have had to wait
	lastTerms atomic.Pointer[terms] // see share
	// accessFactory is for the exclusive claims whose terms have none.
	accessFactory atomic.Pointer[piggyback.Factory]

	// mu guards the rest, and every queue, grant, hold and lease of this client.
	// It is never held across a call to the store, the observer or the logger.
	mu        sync.Mutex
	lastID    uint64
	queues    queues
	watchdog  watchdog
	doubts    []pastDoubt    // oldest first
	claims    int            // those that may still be in the store
	working   int            // functions that Do is running
	longWaits map[string]int // for each name, the claims that have waited long
	changed   chan struct{}  // see nextChange
}

// New returns a client that owns s. It does no I/O. The options are the
// defaults of every call. A bad option, or a store that another client owns,
// makes every call fail with [ErrInvalid] and the reason.
func New(s store.Store, options ...Option) *Client {
	c := &Client{
		logger: slog.Default(), pid: os.Getpid(), origin: time.Now().Add(-maxLease),
		queues: queues{}, longWaits: map[string]int{},
	}
	c.watchdog.client = c
	c.host, _ = os.Hostname() // only shown to people
	_, _ = rand.Read(c.idPrefix[:])
	c.open, c.endWaits = context.WithCancel(context.Background())
	c.accepting, c.stopAccepting = context.WithCancel(c.open)
	c.running, c.endWork = context.WithCancel(context.Background())
	c.acquireTimeouts.parent, c.acquireTimeouts.timeout = c.open, attemptTimeout
	c.releaseTimeouts.parent, c.releaseTimeouts.timeout = c.running, firstReleaseTimeout
	c.writeTimeouts.parent, c.writeTimeouts.timeout = c.running, attemptTimeout
	c.close = sync.OnceValue(c.closeOnce)

	c.defaults, c.unusable = settings{terms: terms{ttl: defaultTTL, limit: 1}, wait: noWaitLimit, warnAfter: defaultWarnAfter, client: c}.with(options)
	c.defaults.client = nil
	if err := own(s); err != nil {
		c.unusable = err
		return c
	}
	c.store = s
	s.Attach(store.Hooks{
		Logger:   c.logger,
		Batch:    func(size int) { c.observe(context.Background(), Event{Kind: EventBatch, Size: size}) },
		Active:   c.active,
		Holding:  c.holding,
		Distrust: c.distrust,
	})
	return c
}

// holding is [store.Hooks.Holding].
func (c *Client) holding() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.watchdog.grants) > 0
}

// active is [store.Hooks.Active].
func (c *Client) active() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.claims > 0
}

// Lock waits in line for name, and through outages, until ctx ends. ctx bounds
// the wait alone: the lease lasts until it is unlocked or lost. On failure the
// error is an [*AcquireError] and nothing is held.
func (c *Client) Lock(ctx context.Context, name string, options ...Option) (*Lease, error) {
	call := call{kind: oneName, name: name}
	runtime.Callers(ownFrames, call.caller[:])
	return c.lease(ctx, call, options)
}

// TryLock is [Client.Lock] without the wait: it fails with [ErrBusy] at once.
func (c *Client) TryLock(ctx context.Context, name string, options ...Option) (*Lease, error) {
	call := call{kind: oneName, name: name, try: true}
	runtime.Callers(ownFrames, call.caller[:])
	return c.lease(ctx, call, options)
}

// LockAll takes all the names or none. It waits for them in one fixed order, so
// that two callers cannot deadlock. Duplicates count once; the limit is 10,000.
func (c *Client) LockAll(ctx context.Context, names []string, options ...Option) (*Lease, error) {
	call := call{kind: allNames, names: names}
	runtime.Callers(ownFrames, call.caller[:])
	return c.lease(ctx, call, options)
}

// LockAny takes one free name, looking from a random start, or else the first
// that comes free. [Lease.Name] says which. It passes over names that ctx holds.
func (c *Client) LockAny(ctx context.Context, names []string, options ...Option) (*Lease, error) {
	call := call{kind: anyName, names: names}
	runtime.Callers(ownFrames, call.caller[:])
	return c.lease(ctx, call, options)
}

// Do runs work while it holds name. The context that work gets carries the
// lease, and ends when ctx ends or the lease is lost; the lock stays held until
// work returns or panics. If the lease was lost, [ErrLost] is joined to work's
// error. If the lock was not had, the error is an [*AcquireError].
func (c *Client) Do(ctx context.Context, name string, work func(context.Context) error, options ...Option) error {
	return c.do(ctx, call{kind: oneName, name: name}, work, options)
}

// DoAll is [Client.Do] with the names taken as by [Client.LockAll].
func (c *Client) DoAll(ctx context.Context, names []string, work func(context.Context) error, options ...Option) error {
	return c.do(ctx, call{kind: allNames, names: names}, work, options)
}

func (c *Client) do(ctx context.Context, call call, work func(context.Context) error, options []Option) (err error) {
	if work == nil {
		return &AcquireError{Name: call.firstName(), Err: store.Invalid("the function is nil")}
	}
	call.working = true
	lease, err := c.lease(ctx, call, options)
	if err != nil {
		return err
	}
	defer func() {
		switch unlockErr := lease.Unlock(ctx); {
		case errors.Is(unlockErr, ErrLost):
			if !errors.Is(err, ErrLost) {
				err = errors.Join(err, unlockErr)
			}
		case unlockErr != nil:
			c.logger.WarnContext(ctx, "holdfast: release failed; the lock will expire", "name", lease.Name(), "error", unlockErr)
		}
	}()
	return work(lease.workContext(ctx))
}

// check returns why no call can start.
func (c *Client) check(ctx context.Context) error {
	switch {
	case c.unusable != nil:
		return c.unusable
	case ctx == nil:
		return store.Invalid("the context is nil")
	case c.refuses(ctx):
		return ErrClosed
	case ctx.Err() != nil:
		return contextError(ctx)
	default:
		return nil
	}
}
