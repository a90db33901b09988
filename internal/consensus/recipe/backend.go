// Package recipe is the lock that ZooKeeper and etcd share: create a node that
// lives as long as a session, list the nodes in order of creation, admit the
// first few, and let each of the others watch the one that it waits for.
//
// Many claims share a session, so the server would keep a claim that its client
// has stopped renewing. The recipe removes such a claim when its time is up; if
// it cannot reach the server, the session lapses and takes the node along.
package recipe

import (
	"context"
	"fmt"
	"iter"
	"time"

	"github.com/holdfast-lock/holdfast/store"
)

// ErrGone is the error of an [OwnNode] that was deleted.
var ErrGone = fmt.Errorf("%w: its key or node is gone", store.ErrLost)

// AnyNode is the key that watches for any node leaving the line.
const AnyNode = ""

// Backend is what one kind of server does differently. Methods that take a
// context may outlast it, for a bounded time, except Lines.
type Backend interface {
	// NewNode prepares a node for c. It leaves nothing on the server if it fails.
	NewNode(ctx context.Context, c *store.Claim) (OwnNode, error)
	// Line returns the nodes of name in order, fully described.
	Line(ctx context.Context, name string) ([]Node, error)
	// Lines does the same for each name that starts with prefix.
	Lines(ctx context.Context, prefix string) iter.Seq2[Line, error]
	// Break marks a node as broken or, with now set, removes it. A node that is
	// gone is no error.
	Break(ctx context.Context, name string, node Node, now bool) error

	Attach(store.Hooks)
	Close()
}

// OwnNode is the node of one of this process's claims. It is used by one goroutine at a
// time. Its methods fail with [store.ErrLost] once the node is known to be gone.
type OwnNode interface {
	// Join creates the node and returns the line. With ifEmpty set it may return
	// a line without having joined it, and may then be called again. After an
	// error, only Leave is called.
	Join(ctx context.Context, ifEmpty bool) ([]Node, error)
	// Key is the node's key in a line, or empty before it has joined.
	Key() string
	// Fence is the first of the [store.FenceBlock] fences that the node reserves.
	Fence() int64
	// Line returns the nodes in order. Only Key, Limit and Left need be set, and
	// Left only where a node has a Keep.
	Line(ctx context.Context) ([]Node, error)

	// KeepWaiting keeps a waiting node alive, and returns for about how long.
	KeepWaiting(ctx context.Context) (time.Duration, error)
	// Extend proves that the node's session lasts for the returned time from
	// since. That is at least ttl, unless the server has no such session. It also
	// makes the node keep its place for keep, whatever happens to this process.
	Extend(ctx context.Context, since time.Time, ttl, keep time.Duration) (time.Duration, error)
	// Read returns the node's data, with every change made before the call.
	Read(ctx context.Context) (Record, error)

	// Watch calls fire once the node with that key changes or goes, or the watch
	// breaks. The key may be [AnyNode].
	Watch(ctx context.Context, key string, fire func()) (stop func(), err error)
	// Touch changes the node, for the sake of whoever watches it.
	Touch(ctx context.Context) error

	// Leave removes the node, or leaves its place taken for keep. Once it has
	// succeeded, no earlier Join can take effect.
	Leave(ctx context.Context, keep time.Duration) error
	// Done ends the use of the node. If Leave never succeeded, the node's
	// session must take no more claims, so that it ends.
	Done(left bool)
}

// Node is one claim as the server shows it.
type Node struct {
	Key string
	// Created is the number of the transaction that created it, where a Break needs that.
	Created int64
	store.Party
}

// Line is the nodes of one name, in order.
type Line struct {
	Name  string
	Nodes []Node
}
