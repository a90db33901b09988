package redislocks

import (
	"context"
	"strconv"
	"time"

	"github.com/holdfast-lock/holdfast/store"
)

// NodeOf returns s, or the store that s wraps, if it is a Node, and otherwise nil.
func NodeOf(s store.Store) *Node {
	switch s := s.(type) {
	case *Node:
		return s
	case interface{ Unwrap() store.Store }:
		return NodeOf(s.Unwrap())
	default:
		return nil
	}
}

// Prefix returns what is in front of a name in its lock key.
func (n *Node) Prefix() string { return n.config.Prefix }

// Closed reports whether Close has been called.
func (n *Node) Closed() bool { return n.subscriber.ctx.Err() != nil }

// Holder is what holder.lua needs in order to check an exclusive grant.
type Holder struct{ ID, Fence, Lock, Backup string }

// Holder describes the grant that gave c that fence.
func (n *Node) Holder(c *store.Claim, fence int64) Holder {
	keys := n.layout.Load().keysOf(c.Name)
	h := Holder{ID: c.ID, Fence: "|" + strconv.FormatInt(fence, 10) + "|", Lock: keys.lock, Backup: keys.lock}
	if n.backedUp.Load() {
		h.Backup = backupKey(keys.counter)
	}
	return h
}

// Value is a string key's content.
type Value struct {
	Text   string
	Exists bool
}

// Read goes with an acquire. Its keys must be in the lock's slot.
type Read struct {
	// Stamp is raised to the grant's fence if it exists, and then lasts for Retention.
	Stamp     string
	Retention time.Duration
	// Key is read, unless it is empty.
	Key string
}

// Found is the outcome of a Read.
type Found struct {
	// Read is set if the claim was granted and the read was made.
	Read bool
	// Stamp is as it was before.
	Stamp, Value Value
	// Err is why the key has no value.
	Err error
}

// AcquireAndRead is [Node.Acquire], with read made in the same step as a grant.
func (n *Node) AcquireAndRead(ctx context.Context, c *store.Claim, read Read) (store.State, Found, error) {
	// A hand-over message brings no value, so one that needs a value must ask again.
	if read.Key == "" && c.Queue {
		if state := n.waiters.handedOver(c); state.Granted() {
			return state, Found{}, nil
		}
	}
	return n.acquire(ctx, c, read)
}

// The values of [Write.TTL] that are no duration.
const (
	// KeepTTL also leaves a key that has expired, or was evicted, as it is.
	KeepTTL time.Duration = 0
	NoTTL   time.Duration = -1
)

// Write sets or deletes Key, if the grant that read it still holds its lock, and
// Stamp is missing or from FirstFence to LastFence.
type Write struct {
	Claim                 *store.Claim
	FirstFence, LastFence int64
	Stamp, Key            string
	Value                 Value
	TTL                   time.Duration
}

// mode is as data.lua takes it.
func (w *Write) mode() string {
	switch {
	case !w.Value.Exists:
		return "del"
	case w.TTL == KeepTTL:
		return "keep"
	case w.TTL == NoTTL:
		return "clear"
	default:
		return strconv.FormatInt(milliseconds(w.TTL), 10)
	}
}

// Command returns the command that data.lua makes the write with.
func (w *Write) Command() []any {
	switch mode := w.mode(); mode {
	case "del":
		return []any{"del", w.Key}
	case "keep":
		return []any{"set", w.Key, w.Value.Text, "xx", "keepttl"}
	case "clear":
		return []any{"set", w.Key, w.Value.Text}
	default:
		return []any{"set", w.Key, w.Value.Text, "px", mode}
	}
}

// Written is the outcome of [Node.Write].
type Written struct {
	Released bool
	// Refused is set if a check failed, and Stamp is then as data.lua reports it.
	Refused *Write
	Stamp   string
	// Err is any other failure. Nothing was written, unless InDoubt is set.
	Err     error
	InDoubt bool
}

// Write makes all the writes or none, in one script that is sent once and waits for
// the replicas. With release set, the same script releases their claims.
func (n *Node) Write(ctx context.Context, writes []Write, release bool, keep time.Duration) Written {
	layout := n.layout.Load()
	carrier := func(w *Write) (o *op) {
		if release {
			o = n.newRelease(ctx, layout, w.Claim, keep)
		} else {
			o = n.newOp(layout, w.Claim, verbWrite, 0)
		}
		o.write, o.ttl = w, w.Claim.TTL
		return o
	}
	o := carrier(&writes[0])
	for i := 1; i < len(writes); i++ {
		o.others = append(o.others, carrier(&writes[i]))
	}
	lane := n.acquires
	if lane.Backlogged(ctx, o.counter) {
		lane = n.writes
	}
	if inFlight, err := lane.Do(ctx, o); err != nil {
		return Written{Err: err, InDoubt: inFlight != nil}
	}
	defer o.recycle()
	if o.batch.Err != nil {
		return Written{Err: o.batch.Err, InDoubt: o.batch.InDoubt}
	}
	written := o.written
	written.Released = release
	for _, each := range withOthers([]*op{o}) {
		// The write's own check has spoken for the lock, so only a failure counts here.
		if written.Released = written.Released && each.err == nil; written.Released {
			n.released(each.write.Claim, each, o.batch.Replicated)
		}
	}
	if written.Refused == nil && written.Err == nil && o.batch.Unacknowledged != nil {
		written.Err, written.InDoubt = o.batch.Unacknowledged, true
	}
	return written
}
