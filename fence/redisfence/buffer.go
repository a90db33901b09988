package redisfence

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/holdfast-lock/holdfast"
	"github.com/holdfast-lock/holdfast/fence"
	"github.com/holdfast-lock/holdfast/internal/redis/redislocks"
	"github.com/holdfast-lock/holdfast/store"
)

// buffer has the values of some keys, from their read until their locks are released. The
// goroutines that the client passes a lock to change them one after another, and share a write.
//
// Where the locks are colocated with the keys, the read goes with the acquire and the write
// with the release. Otherwise each is an operation of guard.lua.
type buffer struct {
	guard     *Guard
	colocated *colocation // nil if the locks are elsewhere

	mu      sync.Mutex
	entries []redislocks.Write
	one     [1]redislocks.Write
	loaded  bool
	// unreadable has, by key, why the last acquire brought no value.
	unreadable map[string]error
	// pending is the write that the values need, or nil if they are the stored ones.
	pending *commit
	first   commit
}

// commit is one write of a buffer, whose mutex guards it.
type commit struct {
	buffer *buffer
	// done is made when first needed, and closed once outcome is set.
	done    chan struct{}
	settled bool
	outcome error
}

func newBuffer(g *Guard, colocated *colocation, keys ...string) *buffer {
	b := &buffer{guard: g, colocated: colocated, loaded: colocated != nil}
	b.entries = b.one[:0]
	for _, key := range keys {
		b.entries = append(b.entries, redislocks.Write{Key: key})
	}
	return b
}

// setStored gives e a value that was read.
func setStored(e *redislocks.Write, value redislocks.Value) {
	e.Value, e.TTL = value, redislocks.NoTTL
	if value.Exists {
		e.TTL = redislocks.KeepTTL
	}
}

// Acquire implements piggyback.Access.
func (b *buffer) Acquire(ctx context.Context, s store.Store, c *store.Claim) (store.State, error) {
	if b.colocated == nil {
		return s.Acquire(ctx, c)
	}
	read := redislocks.Read{Stamp: b.colocated.stampBesideLock(c.Name), Key: c.Name, Retention: b.guard.retention}
	state, got, err := b.colocated.node.AcquireAndRead(ctx, c, read)
	if !state.Granted() {
		return state, err
	}
	unreadable := admitAtAcquire(c.Name, state.Fence, got.Stamp)
	if got.Err != nil {
		unreadable = fmt.Errorf("redisfence: read %q: %w", c.Name, got.Err)
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	for i := range b.entries {
		if e := &b.entries[i]; e.Key == c.Name {
			setStored(e, got.Value)
			e.Claim, e.Stamp, e.FirstFence = c, read.Stamp, state.Fence
		}
	}
	if delete(b.unreadable, c.Name); unreadable != nil {
		if b.unreadable == nil {
			b.unreadable = map[string]error{}
		}
		b.unreadable[c.Name] = unreadable
	}
	return state, err
}

// load stamps and reads, unless the acquire or an earlier goroutine has.
func (b *buffer) load(ctx context.Context, lease *holdfast.Lease) error {
	b.mu.Lock()
	loaded, err := b.loaded, error(nil)
	for _, err = range b.unreadable {
		break
	}
	b.mu.Unlock()
	if loaded {
		return err
	}

	tokens := make([]fence.Token, len(b.entries))
	for i := range tokens {
		tokens[i] = fence.Token{Name: b.entries[i].Key, Fence: lease.FenceOf(b.entries[i].Key)}
	}
	o, err := b.guard.newOp(ctx, stepStamp, tokens[0].Name, tokens)
	for i := 0; err == nil && i < len(tokens); i++ {
		err = o.add([]any{"get", tokens[i].Name})
	}
	if err == nil {
		err = b.guard.send(ctx, o)
	}
	if err != nil {
		return err
	}
	replies, _ := o.reply.([]any)
	if len(replies) != 1+len(tokens) {
		return errBadReply
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	for i, token := range tokens {
		text, exists := replies[1+i].(string)
		setStored(&b.entries[i], redislocks.Value{Text: text, Exists: exists})
		b.entries[i].FirstFence = token.Fence
	}
	b.loaded = true
	return nil
}

// values appends copies of the values to room, so that a function that fails
// leaves no trace in them. It returns the write that they wait for, if any.
func (b *buffer) values(room [][]byte) ([][]byte, *commit) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for i := range b.entries {
		var value []byte
		if e := &b.entries[i]; e.Value.Exists {
			value = append([]byte{}, e.Value.Text...)
		}
		room = append(room, value)
	}
	return room, b.pending
}

// stage takes the values that u's function returned, and makes u wait for their write.
func (b *buffer) stage(u *update, lease *holdfast.Lease, values [][]byte) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	// The context ends before the lock is passed on or released. So under the mutex,
	// a live one shows that nobody else has seen the old values since.
	if err := u.Err(); err != nil {
		if cause := context.Cause(u); !errors.Is(cause, err) {
			return fmt.Errorf("%w: %w", err, cause)
		}
		return err
	}
	for i, value := range values {
		e := &b.entries[i]
		e.Value, e.LastFence = redislocks.Value{Text: string(value), Exists: value != nil}, lease.FenceOf(e.Key)
		if value == nil {
			e.TTL = redislocks.NoTTL // a later function makes a new key
		} else if ttl, set := u.ttls[e.Key]; set {
			e.TTL = ttl
		}
	}
	if b.pending == nil {
		if b.pending = &b.first; b.first.buffer != nil {
			b.pending = new(commit)
		}
		b.pending.buffer = b
	}
	u.write = b.pending
	return nil
}

// HasWrite implements piggyback.Access.
func (b *buffer) HasWrite() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.pending != nil
}

// abort fails the write, unless it has begun.
func (c *commit) abort(cause error) {
	c.buffer.mu.Lock()
	defer c.buffer.mu.Unlock()
	if c.buffer.pending == c {
		c.buffer.pending = nil
		c.settle(cause)
	}
}

// Write implements piggyback.Access.
func (b *buffer) Write(ctx context.Context, claims int, keep time.Duration, lost error) (released bool, err error) {
	b.mu.Lock()
	c := b.pending
	b.pending = nil
	b.mu.Unlock()
	switch {
	case c == nil:
		return false, nil
	case lost != nil:
		err = fmt.Errorf("update %q: %w", b.entries[0].Key, lost)
	case b.colocated == nil:
		err = b.writeSeparately(ctx)
	default:
		err = retry(ctx, func() (err error) {
			released, err = b.writeColocated(ctx, claims == len(b.entries), keep)
			return err
		})
	}
	if errors.Is(err, context.DeadlineExceeded) {
		err = store.Unavailable(err) // the deadline is the write's own
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	for i := 0; err == nil && i < len(b.entries); i++ {
		setStored(&b.entries[i], b.entries[i].Value)
	}
	c.settle(err)
	return released, err
}

func (b *buffer) writeColocated(ctx context.Context, release bool, keep time.Duration) (released bool, err error) {
	switch result := b.colocated.node.Write(ctx, b.entries, release, keep); {
	case result.Refused != nil:
		return result.Released, refusal(fence.Token{Name: result.Refused.Key, Fence: result.Refused.LastFence}, result.Stamp)
	case result.InDoubt:
		return result.Released, unknown(result.Err)
	case result.Err != nil && result.Released:
		return true, permanent{fmt.Errorf("redisfence: %w", result.Err)}
	case result.Err != nil:
		return false, fmt.Errorf("redisfence: %w", result.Err)
	default:
		return result.Released, nil
	}
}

func (b *buffer) writeSeparately(ctx context.Context) error {
	tokens := make([]fence.Token, len(b.entries))
	for i := range tokens {
		tokens[i] = fence.Token{Name: b.entries[i].Key, Fence: b.entries[i].LastFence}
	}
	o, err := b.guard.newOp(ctx, stepWrite, tokens[0].Name, tokens)
	for i := 0; err == nil && i < len(tokens); i++ {
		o.checks[i].least = b.entries[i].FirstFence
		err = o.add(b.entries[i].Command())
	}
	if err != nil {
		return err
	}
	return b.guard.send(ctx, o)
}

// settle needs the buffer's mutex.
func (c *commit) settle(outcome error) {
	if c.outcome, c.settled = outcome, true; c.done != nil {
		close(c.done)
	}
}

// await returns the outcome of the write. changed says whether the caller has a part in it.
func (c *commit) await(ctx context.Context, changed bool) error {
	c.buffer.mu.Lock()
	if c.settled {
		c.buffer.mu.Unlock()
		return c.outcome
	}
	if c.done == nil {
		c.done = make(chan struct{})
	}
	c.buffer.mu.Unlock()
	select {
	case <-c.done:
		return c.outcome
	case <-ctx.Done():
	}
	if changed {
		return unknown(ctx.Err())
	}
	return ctx.Err()
}
