// Package piggyback lets a guard add a read to a lock's acquire, and a write to
// its release, so that they cost no round trips of their own.
//
// It is the bridge between package holdfast, which knows nothing of data, and the
// guards. Neither has to export anything for it.
package piggyback

import (
	"context"
	"time"

	"github.com/holdfast-lock/holdfast/store"
)

// Access is the reading and writing of data under one exclusive claim, from its first
// acquire to its release. All the goroutines that the client passes the grant to share it.
type Access interface {
	// Acquire stands in for the store's.
	Acquire(ctx context.Context, s store.Store, c *store.Claim) (store.State, error)
	// HasWrite reports whether Write must be called before the claim is released.
	HasWrite() bool
	// Write makes the write, and sends it once. If lost is set, the lease has ended
	// early and nothing may be written. claims is how many of its claims are to be
	// released, and it reports whether it has done that as well. After an error the
	// grant must not be passed on.
	Write(ctx context.Context, claims int, keep time.Duration, lost error) (released bool, err error)
}

// Factory makes the Access of each claim. Goroutines pass a grant to one another
// only if they have the same Factory.
type Factory struct {
	// New runs under the client's mutex.
	New func(name string) Access
}

// Grant is what a lease holds one of its names by.
type Grant struct {
	Store store.Store
	Claim *store.Claim
	// FirstFence is the fence that the store gave. A lease that the grant was passed to has a higher one.
	FirstFence int64
	Access     Access
	// Nested is set if the lease has re-entered another, whose Access this is.
	Nested bool
}

// Package holdfast sets these. A client is a *holdfast.Client, a lease a
// *holdfast.Lease, and options a []holdfast.Option.
var (
	// StoreOf returns nil for a client that cannot be used.
	StoreOf func(client any) store.Store
	// Do is the client's Do or DoAll, always exclusive, with an Access from factory.
	Do func(ctx context.Context, client any, names []string, factory *Factory, work func(context.Context) error, options any) error
	// GrantOf takes one of the lease's names.
	GrantOf func(lease any, name string) Grant
	// SetDefault gives an Access to the later exclusive claims of the lease's client
	// that have no Factory of their own. Only the first call for a client counts.
	SetDefault func(lease any, factory *Factory)
)
