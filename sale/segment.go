package sale

import (
	"context"
	"strconv"
	"sync/atomic"

	"github.com/holdfast-lock/holdfast/internal/redis/redisio"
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

	round     atomic.Int64  // as the server last gave it: see buy.lua
	stalled   atomic.Bool   // the last answer could not be made safe, so no more stock is taken
	unchecked atomic.Bool   // it has answered from a server that nobody has checked
	refill    chan struct{} // full while a goroutine pulls stock into the segment
	refills   atomic.Uint64 // how often one has

	checkedOn atomic.Pointer[redisio.Epoch] // the server that gave the last answer that was passed on
	readLease atomic.Pointer[readLease]
	renewing  atomic.Bool // the read lease is being renewed ahead of time
}

// segment addresses the keys, whatever they hold.
func (s *Shop) segment(sale string, index int, epoch string) *segment {
	g := &segment{shop: s, sale: sale, index: index, epoch: epoch}
	slot := (bucketOf(sale, redisio.Slots) + index*slotStride) % redisio.Slots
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
	return g.callWithNotice(script, size, g.awaitsDatabase() && g.shop.hasDatabase())
}

func (g *segment) callWithNotice(script *redisio.Script, size int, storesItself bool) redisio.Call {
	call := script.Call(len(g.keys) + 4 + size)
	for i := range g.keys {
		call.Key(&g.keys[i])
	}
	call.Args(&g.epoch, randomID(markLength), g.shop.channel(), notice{g.sale, storesItself}.String())
	return call
}

// send runs a script once, and waits for the replicas if it is told to.
func (g *segment) send(ctx context.Context, replicated bool, script *redisio.Script, args ...any) redisio.Result {
	call := g.call(script, len(args))
	call.Args(args...)
	return g.shop.redis.Run(ctx, call, replicated)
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
