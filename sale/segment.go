package sale

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync/atomic"

	"github.com/holdfast-lock/holdfast/internal/redis/redisio"
	"github.com/holdfast-lock/holdfast/store"
)

var keyNames = [...]string{"state", "orders", "buyers", "holds", "events", "parked", "marks"}

// slotStride is about the golden section of the slots, which spreads any number
// of segments evenly over ranges of them.
const slotStride = 10125

// markLength is that of the random marks of log entries, and of epochs, which serve as marks too.
const markLength = 8

// segment is the keys that one script can change at once. Segment 0 is the sale's
// home: it has the total, and decides on changes to the settings.
type segment struct {
	shop  *Shop
	sale  string
	index int
	keys  [len(keyNames)]string
	// epoch changes whenever the sale is loaded. Scripts that carry an older one, such
	// as a transfer that was held up, change nothing.
	epoch string
	route string

	// These are set in the segments of a handle.
	handle   *handle
	idPrefix string
	items    itemIndex
	writer   logWriter

	round   atomic.Int64  // as the server last gave it: see buy.lua
	stalled atomic.Bool   // the last answer could not be made safe, so no more stock is taken
	doubted atomic.Bool   // it has answered from a server that nobody has checked
	refill  chan struct{} // full while a goroutine pulls stock into the segment
	refills atomic.Uint64 // how often one has

	checkedOn atomic.Pointer[redisio.Epoch] // the server that gave the last answer that was passed on
	readLease atomic.Pointer[readLease]
	renewing  atomic.Bool // the read lease is being renewed ahead of time
}

// segment addresses the keys, whatever they hold.
func (s *Shop) segment(sale string, index int, epoch string) *segment {
	g := &segment{shop: s, sale: sale, index: index, epoch: epoch}
	slot := (spread(sale, redisio.Slots) + index*slotStride) % redisio.Slots
	stem := s.policy.Prefix + redisio.Tag(slot) + escape(sale) + ":" + strconv.Itoa(index) + ":"
	for i, name := range keyNames {
		g.keys[i] = stem + name
	}
	g.route = stem + epoch
	return g
}

// awaitsDatabase reports whether an answer waits for the database. If not, it waits
// for the replicas.
func (g *segment) awaitsDatabase() bool {
	return g.handle != nil && g.handle.database && !g.shop.trusting && !g.writer.onDisk.Load()
}

// call starts a call with the arguments of segment.lua, and room for size more.
func (g *segment) call(script *redisio.Script, size int) redisio.Call {
	return g.callWithNotice(script, size, g.awaitsDatabase() && g.shop.guarded())
}

func (g *segment) callWithNotice(script *redisio.Script, size int, storesItself bool) redisio.Call {
	call := script.Call(len(g.keys) + 4 + size)
	for i := range g.keys {
		call.Key(&g.keys[i])
	}
	call.Args(&g.epoch, randomWord(markLength), g.shop.channel(), notice{g.sale, storesItself}.String())
	return call
}

// send runs a script once, and waits for the replicas if it is told to.
func (g *segment) send(ctx context.Context, replicated bool, script *redisio.Script, args ...any) redisio.Result {
	call := g.call(script, len(args))
	call.Args(args...)
	return g.shop.redis.Run(ctx, call, replicated)
}

var (
	// errStale means that the segment is not the one that the caller knew.
	errStale = errors.New("sale: the sale has changed")
	// errNewServer means that the segment may have gone back in time, so its answer proves nothing.
	errNewServer = errors.New("sale: Redis has restarted or failed over")
	errSealed    = store.Unavailable(errors.New("sale: the sale is being deleted"))
)

// replyOf returns a script's reply if it can be relied on and is a T.
func replyOf[T any](result redisio.Result) (reply T, err error) {
	switch {
	case result.InDoubt && isContextError(result.Err):
		return reply, store.Unavailable(result.Err) // it may yet run, so this is no refusal
	case result.Err != nil:
		return reply, result.Err
	case result.Unacknowledged != nil:
		return reply, result.Unacknowledged
	}
	switch result.Reply {
	case "stale":
		return reply, errStale
	case "damaged":
		return reply, ErrDamaged
	case "sealed":
		return reply, errSealed
	case "busy":
		return reply, ErrRecovering
	}
	return as[T](result.Reply)
}

func as[T any](value any) (T, error) {
	typed, ok := value.(T)
	if !ok {
		return typed, unexpected(value)
	}
	return typed, nil
}

// textsOf converts a list of strings.
func textsOf(list []any, err error) ([]string, error) {
	texts := make([]string, len(list))
	for i, element := range list {
		var ok bool
		if texts[i], ok = element.(string); !ok {
			return nil, unexpected(list)
		}
	}
	return texts, err
}

func unexpected(reply any) error {
	return fmt.Errorf("sale: unexpected reply from Redis: %.200s", fmt.Sprint(reply))
}

// answer is the reply of the function run in segment.lua.
type answer struct {
	head   Position // the log's last change, on which and on all before it the answer may rest
	stored int64    // how much of the log the database is known to have
	server string   // the epoch of the server on which the segment was last checked
	logged any      // the entries that the script appended, for decodeTail
	value  any
	source source
}

func answerOf(result redisio.Result) (a answer, err error) {
	reply, err := replyOf[[]any](result)
	if err != nil {
		return a, err
	}
	if len(reply) != 6 {
		return a, unexpected(reply)
	}
	a.head.Index, _ = reply[0].(int64)
	a.head.Mark, _ = reply[1].(string)
	a.stored, _ = reply[2].(int64)
	a.server, _ = reply[3].(string)
	a.value, a.source = reply[4], source{result.Epoch, result.Sent}
	a.logged = reply[5]
	return a, nil
}

// checkedAnswer is answerOf, unless the server has yet to be checked.
func (g *segment) checkedAnswer(result redisio.Result, replicated bool) (answer, error) {
	// Read first: every batch comes by here, and few change it.
	if stalled := result.Unacknowledged != nil; replicated && result.Err == nil && g.stalled.Load() != stalled {
		g.stalled.Store(stalled)
	}
	a, err := answerOf(result)
	if err == nil {
		err = g.checkServer(a.server, result.Epoch)
	}
	if err == nil && result.In != nil && result.In != g.checkedOn.Load() {
		g.checkedOn.Store(result.In)
	}
	return a, err
}

func (g *segment) checkServer(checked, present string) error {
	if present == "" || present == checked {
		return nil
	}
	g.doubted.Store(true)
	return errNewServer
}

// run runs a script once, and returns its answer when all that it rests on is safe.
func run[T any](ctx context.Context, g *segment, script *redisio.Script, args ...any) (value T, err error) {
	a, err := g.safeAnswer(ctx, script, args...)
	if err != nil {
		return value, err
	}
	return as[T](a.value)
}

func (g *segment) safeAnswer(ctx context.Context, script *redisio.Script, args ...any) (answer, error) {
	replicated := !g.awaitsDatabase()
	a, err := g.checkedAnswer(g.send(ctx, replicated, script, args...), replicated)
	if err != nil {
		return a, err
	}
	return a, g.awaitCommit(a, replicated).wait(ctx)
}

// scan visits the fields of one of the segment's keys, some perhaps twice.
func (g *segment) scan(ctx context.Context, key string, visit func(field, value string)) error {
	for cursor := "0"; ; {
		page, err := textsOf(replyOf[[]any](g.send(ctx, false, scanScript, key, cursor)))
		if err != nil {
			return err
		}
		if len(page)%2 != 1 {
			return unexpected(page)
		}
		for i := 1; i < len(page); i += 2 {
			if page[i] != "" {
				visit(page[i], page[i+1])
			}
		}
		if cursor = page[0]; cursor == "0" {
			return nil
		}
	}
}
