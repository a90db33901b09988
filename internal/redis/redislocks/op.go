package redislocks

import (
	"cmp"
	"errors"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/holdfast-lock/holdfast/internal/redis/redisio"
	"github.com/holdfast-lock/holdfast/store"
)

var errBadReply = errors.New("holdfast: Redis sent a reply that no script of ours makes")

// Verb is what an operation does.
type Verb struct {
	name any // in the script; a string, boxed once
	// order is its place in a batch, so that a name released there is free for the acquires.
	order int
}

var (
	// verbWrite does nothing to the lock. It carries a write of data.lua.
	verbWrite    = &Verb{"write", 0}
	verbRelease  = &Verb{"release", 1}
	verbYield    = &Verb{"yield", 2}
	verbBreak    = &Verb{"break", 3}
	verbRefresh  = &Verb{"refresh", 4}
	verbTransfer = &Verb{"transfer", 5}
	verbAcquire  = &Verb{"acquire", 6}
)

// NewVerb returns a verb that a script adds to those of verbs.lua. It runs after them.
func NewVerb(name string) *Verb { return &Verb{name, math.MaxInt} }

// status is an operation's outcome, numbered as in layout.lua.
type status int64

const (
	statusDone    status = iota
	statusGranted        // values: the fence, and the spare fences
	statusBusy           // values: the ms until there may be room, and 1 if a place was taken as asked
	statusGone
	statusFailed
	statusForeign   // as statusBusy
	statusPaused    // nothing may be granted; value: the ms left of the backup's grace
	statusNeedsLine // renew.lua: the name has several holders
)

// run is the arguments that consecutive operations of a batch can share; see batch.lua.
type run struct {
	verb  *Verb
	terms string
	// first and second are the numbers that the verb takes in its script.
	first, second int64
	// from is the ID that a transfer takes in place of second.
	from string
}

// op is one operation of batch.lua.
type op struct {
	keys
	run
	id string
	// ttl is set if the operation may grant a lease.
	ttl time.Duration
	opData
	// abandoned is set if its caller left while it was in flight.
	abandoned bool

	batch  *batchResult
	status status
	// These come with the status, which says what they mean.
	firstValue, secondValue int64
	err                     error
}

// spareOps saves the garbage collector a fifth of what a lock and unlock allocate.
var spareOps = sync.Pool{New: func() any { return new(op) }}

// recycle is for an operation that has been answered, or was never sent.
func (o *op) recycle() {
	*o = op{}
	spareOps.Put(o)
}

type batchResult struct {
	redisio.Result
	now int64 // the server's ms, if any operation met a line
}

type batchCodec struct{ backups backupPolicy }

func (c batchCodec) Encode(ops []*op) redisio.Call { return c.call(batchScript, withOthers(ops)) }

// call puts ops in the order in which they run. last follows their arguments.
func (c batchCodec) call(script *redisio.Script, ops []*op, last ...any) redisio.Call {
	slices.SortStableFunc(ops, func(a, b *op) int {
		if a.verb == b.verb {
			return a.rank() - b.rank()
		}
		return cmp.Compare(a.verb.order, b.verb.order)
	})
	call := redisio.CallInEpoch(ops[0].counter, func(epoch *redisio.Epoch) redisio.Call {
		call := c.encode(script, ops, epoch)
		call.Args(last...)
		return call
	})
	for _, o := range ops {
		if o.ttl > 0 {
			call.Lease(o.ttl)
		}
		if o.write != nil {
			call.WritesData()
		}
	}
	return call
}

// grantNothing stands in for the marker's token during the grace.
var grantNothing, noBackup = "-", ""

func (c batchCodec) encode(script *redisio.Script, ops []*op, epoch *redisio.Epoch) redisio.Call {
	const mostCommonKeys, commonArgs, runSize = 3, 2, 5
	counter := &ops[0].counter
	marker, token := counter, &epoch.Token
	if epoch.Token != "" {
		marker = &epoch.MarkerKey
	}
	if pause, unknown := epoch.Pause(); pause > 0 || unknown != nil {
		token = &grantNothing
	}

	size, data := mostCommonKeys+2*len(ops)+commonArgs+2*runSize, dataOf(ops)
	if !data.empty() {
		script, size = dataScript, size+data.size()
	}
	call := script.Call(size)
	call.Key(counter) // commonkeys.lua describes the first keys
	if *token != "" {
		call.Key(marker)
	}
	backupGrace := any(&noBackup)
	if kept, graceMs := c.backups.in(epoch); kept {
		key := backupKey(*counter)
		call.Key(&key)
		backupGrace = graceMs
	}
	for _, o := range ops {
		call.Key(&o.lock)
	}
	ids := make([]byte, 0, len(ops)*store.IDLength)
	for _, o := range ops {
		call.Key(&o.line)
		ids = append(ids, o.id...)
	}
	if !data.empty() {
		data.addKeys(&call)
	}
	call.Args(token, backupGrace)
	for start, i := 0, 1; i <= len(ops); i++ {
		if o := ops[start]; i == len(ops) || ops[i].run != o.run {
			second := any(&o.second)
			if o.verb == verbTransfer {
				second = &o.from
			}
			call.Args(o.verb.name, ids[start*store.IDLength:i*store.IDLength], &o.terms, &o.first, second)
			start = i
		}
	}
	if !data.empty() {
		data.addArgs(&call)
	}
	return call
}

func (batchCodec) Decode(ops []*op, result redisio.Result) {
	ops = withOthers(ops)
	batch := &batchResult{Result: result}
	if data := dataOf(ops); !data.empty() {
		batch.Reply = data.decode(result.Reply)
	}
	if batch.Err == nil && !decodeBatch(ops, batch) {
		batch.Err, batch.InDoubt = errBadReply, true
	}
	batch.Reply = nil // an operation may be kept for long, and the reply can hold values
	for _, o := range ops {
		o.batch = batch
		if batch.Err != nil {
			o.err = batch.Err
		}
	}
}

func decodeBatch(ops []*op, batch *batchResult) bool {
	const header, answerSize = 2, 4
	var answers []any
	block, ok := batch.Reply.(string)
	if list, _ := batch.Reply.([]any); len(list) >= header {
		block, ok = list[0].(string)
		batch.now, answers = integer(list[1]), list[header:]
	}
	if !ok || len(answers)%answerSize != 0 {
		return false
	}
	var fence, spare int64
	if block != "" && !parseFields(block[1:], &fence, &spare) {
		return false
	}
	for _, o := range ops {
		if o.verb == verbAcquire {
			o.status, o.firstValue, o.secondValue = statusGranted, fence, spare
		}
	}
	for answer := range slices.Chunk(answers, answerSize) {
		position := integer(answer[0])
		if position < 1 || position > int64(len(ops)) {
			return false
		}
		o := ops[position-1]
		o.status, o.firstValue, o.secondValue = status(integer(answer[1])), integer(answer[2]), integer(answer[3])
		if o.status == statusFailed {
			message, _ := answer[2].(string)
			o.err = redisio.ScriptError(message)
		}
	}
	return !slices.ContainsFunc(ops, func(o *op) bool { return o.verb == verbAcquire && o.status == statusGranted && o.firstValue <= 0 })
}

func integer(reply any) int64 {
	n, _ := reply.(int64)
	return n
}
