package redisfence

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/holdfast-lock/holdfast/fence"
	"github.com/holdfast-lock/holdfast/internal/redis/redisio"
	"github.com/holdfast-lock/holdfast/internal/redis/redislocks"
	"github.com/holdfast-lock/holdfast/store"
)

const (
	// maxWords is within what Lua can pass to one command.
	maxWords = 5000
	// retryFor is how long a call that is safe to repeat is sent again, which is
	// enough for a slot that has moved.
	retryFor = time.Second
)

//go:embed guard.lua
var guardSource string

var (
	guardScript = redislocks.NewScript(guardSource)
	errBadReply = errors.New("holdfast: Redis sent a reply that the guard's script never makes")
)

// step is what an operation does; see guard.lua.
type step string

const (
	stepStamp          step = "stamp"
	stepWrite          step = "write"
	stepWriteWhileHeld step = "held"
)

// op is one operation of guard.lua.
type op struct {
	step    step
	key     string // the data's first
	sharded bool
	checks  []check
	// commands run if all the checks pass. keys are those that they touch, besides key.
	commands [][]any
	keys     []string

	result *redisio.Result
	reply  any
}

// check is one lock's part in an operation.
type check struct {
	fence.Token
	stampKey string
	// least is the lowest stamp that a write accepts.
	least int64
	// holder is set if the lock is colocated with the data.
	holder redislocks.Holder
}

// Route gives each key a script of its own where there are shards, since a proxy
// may send a script to the shard of its first key.
func (o *op) Route() string {
	if o.sharded {
		return o.key
	}
	return ""
}

func (g *Guard) newOp(ctx context.Context, step step, key string, tokens []fence.Token) (*op, error) {
	sharding, err := g.shardingOf(ctx)
	if err != nil {
		return nil, err
	}
	o := &op{step: step, key: key, sharded: sharding != unsharded, checks: make([]check, len(tokens))}
	for i, t := range tokens {
		o.checks[i] = check{Token: t, stampKey: g.stampKey(sharding, t.Name, key), least: t.Fence}
		if o.sharded && redisio.Slot(o.checks[i].stampKey) != redisio.Slot(key) {
			return nil, store.Invalid("the prefix %q has a {, which would part the stamps from their data", g.prefix)
		}
	}
	return o, nil
}

// add appends a command, and declares its keys. A sharding proxy would otherwise
// run it on the wrong shard without a word.
func (o *op) add(command []any) error {
	if len(command) > maxWords {
		return store.Invalid("%s has %d arguments, and the most is %d: queue several commands", nameOf(command), len(command), maxWords)
	}
	for _, word := range keysOf(command) {
		if key := textOf(word); key != o.key {
			if o.sharded && redisio.Slot(key) != redisio.Slot(o.key) {
				return otherSlot(key, o.key)
			}
			o.keys = append(o.keys, key)
		}
	}
	o.commands = append(o.commands, command)
	return nil
}

func otherSlot(key, first string) error {
	return store.Invalid("%q is not in the slot of %q: give them one {hash tag}", key, first)
}

// send runs o. A write is sent again only if it certainly did not run.
func (g *Guard) send(ctx context.Context, o *op) error {
	lane, writes := g.stamps, o.step != stepStamp
	if writes {
		lane = g.writes
	}
	return retry(ctx, func() error {
		inFlight, err := lane.Do(ctx, o)
		if err == nil && writes && g.replicas == nil && !o.result.InDoubt && errors.Is(o.result.Err, store.ErrUnsupported) {
			// The server will not say what its replicas have. The stamp does not depend on that.
			inFlight, err = g.stamps.Do(ctx, o)
		}
		if err == nil {
			err = o.result.Err
		}
		if err != nil && ctx.Err() != nil && !errors.Is(err, ctx.Err()) {
			err = ctx.Err()
		}
		switch {
		case err != nil && writes && (inFlight != nil || o.result != nil && o.result.InDoubt):
			return unknown(err)
		case err != nil:
			return fmt.Errorf("redisfence: %w", err)
		}
		if err := o.outcome(); err != nil || o.result.Unacknowledged == nil {
			return permanent{err}
		}
		return unknown(o.result.Unacknowledged)
	})
}

// permanent is an outcome that must not be tried again, whatever it is.
type permanent struct{ error }

// retry calls try until its outcome is other than an outage with no effect.
func retry(ctx context.Context, try func() error) error {
	var giveUp time.Time
	for {
		err := try()
		if outcome, is := err.(permanent); is { //nolint:errorlint // it is never wrapped
			return outcome.error
		}
		if !errors.Is(err, store.ErrUnavailable) || errors.Is(err, ErrUnknown) || ctx.Err() != nil {
			return err
		}
		if giveUp.IsZero() {
			giveUp = time.Now().Add(retryFor)
		} else if time.Now().After(giveUp) {
			return err
		}
		select {
		case <-ctx.Done():
			return errors.Join(ctx.Err(), err)
		case <-time.After(retryFor / 50):
		}
	}
}

// outcome reads the operation's reply.
func (o *op) outcome() error {
	reply, isList := o.reply.([]any)
	if !isList || len(reply) > 0 && reply[0] == "done" {
		return nil
	}
	if len(reply) != 3 {
		return errBadReply
	}
	position, _ := reply[1].(int64)
	detail, _ := reply[2].(string)
	switch {
	case reply[0] == "refused":
		return refusal(o.checks[position-1].Token, detail)
	case position == 0:
		return fmt.Errorf("redisfence: %w", redisio.ScriptError(detail))
	case o.step == stepStamp:
		return fmt.Errorf("redisfence: read %q: %w", o.commands[position-1][1], redisio.ScriptError(detail))
	default:
		return fmt.Errorf("redisfence: write %d of %d (%s) failed, and those before it stand: %w",
			position, len(o.commands), nameOf(o.commands[position-1]), redisio.ScriptError(detail))
	}
}

// refusal explains why a script refused a holder, given the stamp that it found.
// An empty one means that it found the lock to be no longer the holder's.
func refusal(token fence.Token, stamp string) error {
	if stamp == "" {
		return &fence.StaleError{Name: token.Name, Fence: token.Fence}
	}
	if n, err := strconv.ParseUint(stamp, 10, 63); err == nil {
		if err := token.Admit(int64(n)); err != nil {
			return err
		}
	}
	return fmt.Errorf("redisfence: the key for the stamp of %q holds something else: choose another Prefix", token.Name)
}

// admitAtAcquire returns why a new holder cannot go on, given the stamp that its acquire found.
func admitAtAcquire(name string, granted int64, stamp redislocks.Value) error {
	if !stamp.Exists {
		return nil
	}
	if n, err := strconv.ParseUint(stamp.Text, 10, 63); err == nil && int64(n) <= granted {
		return nil
	}
	return refusal(fence.Token{Name: name, Fence: granted}, stamp.Text)
}

type codec struct{ guard *Guard }

func (c codec) Encode(ops []*op) redisio.Call {
	const usualSize = 12
	call := guardScript.Call(1 + usualSize*len(ops))
	for _, o := range ops {
		call.Key(&o.key)
		for i := range o.checks {
			c := &o.checks[i]
			if call.Key(&c.stampKey); c.holder.ID != "" {
				call.Key(&c.holder.Lock)
				call.Key(&c.holder.Backup)
			}
		}
		for i := range o.keys {
			call.Key(&o.keys[i])
		}
	}
	call.Args(c.guard.retention.Milliseconds())
	for _, o := range ops {
		call.Args((*string)(&o.step), len(o.checks), len(o.commands), len(o.keys))
		for i := range o.checks {
			c := &o.checks[i]
			least := any("=")
			if c.Shared {
				least = ""
			} else if c.least != c.Fence {
				least = c.least
			}
			holder := any("")
			if c.holder.ID != "" {
				holder = c.holder.ID + c.holder.Fence
			}
			call.Args(c.Fence, least, holder)
		}
		for _, command := range o.commands {
			call.Args(len(command))
			call.Args(command...)
		}
	}
	call.WritesData()
	return call
}

func (codec) Decode(ops []*op, result redisio.Result) {
	replies, _ := result.Reply.([]any)
	if result.Err == nil && len(replies) != len(ops) {
		result.Err, result.InDoubt = errBadReply, true
	}
	for i, o := range ops {
		if o.result = &result; result.Err == nil {
			o.reply = replies[i]
		}
	}
}
