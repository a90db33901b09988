package redislocks

import (
	"cmp"
	"context"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/holdfast-lock/holdfast/internal/redis/redisio"
	"github.com/holdfast-lock/holdfast/store"
)

// Format turns names and claims into keys and records. Servers that share one
// can be sent the same operations.
type Format struct {
	layout layout
	terms  termsWriter
}

// NewFormat fails if the prefix cannot be used.
func NewFormat(config Config) (*Format, error) {
	layout, err := newLayout(config.Prefix, false)
	return &Format{layout: layout, terms: termsWriter{channel: config.newChannel()}}, err
}

// Target is what an operation is about: a name, and one claim on it.
type Target struct {
	keys
	id, terms string
}

// Target takes an id of [store.IDLength] hex digits, or none for an operation on the name alone.
func (f *Format) Target(name, id string, terms store.Terms) Target {
	if id == "" {
		return Target{keys: f.layout.keysOf(name), id: noClaim}
	}
	return Target{f.layout.keysOf(name), id, f.terms.write(terms)}
}

// The verbs of verbs.lua that an [Op] can have, beside those from [NewVerb].
var (
	Acquire = verbAcquire
	Release = verbRelease
	Yield   = verbYield
	Break   = verbBreak
)

// Op is one operation, with the two numbers that its verb takes.
type Op struct {
	Target        *Target
	Verb          *Verb
	First, Second int64
}

// The statuses of an [Answer]. A script's own verbs may add others, from 100 up.
const (
	Done    = int(statusDone)
	Granted = int(statusGranted)
	Busy    = int(statusBusy)
	Gone    = int(statusGone)
	Foreign = int(statusForeign)
	Paused  = int(statusPaused)
)

// Answer is an operation's status and the two values that its verb returned, or why it failed.
type Answer struct {
	Status        int
	First, Second int64
	Err           error
}

// Batch is the operations of one run of a script, and then its outcome.
type Batch struct {
	Ops []Op
	// LastArg follows the arguments of batch.lua.
	LastArg any

	// Answers has one for each of Ops. Rest is the script's reply after that of batch.lua.
	Answers []Answer
	Rest    []any
	// Err is why no answer counts. InDoubt is set if the script ran, or may yet.
	Err     error
	InDoubt bool
}

// Listener is told when asking again may succeed. Neither function may block.
type Listener struct {
	// Freed gets each name in a message that lists lock keys, each after the byte 0xFF.
	Freed func(name string)
	// Missed is told that messages may have been lost.
	Missed func()

	prefix string
}

func (l Listener) wakeAll() { l.Missed() }

func (l Listener) heard(message string) {
	for key := range strings.SplitSeq(message, helper) {
		if name, ok := strings.CutPrefix(key, l.prefix); ok && name != "" {
			l.Freed(name)
		}
	}
}

// Server has the keys and scripts of a [Node] on one Redis server, but keeps no
// claims and sends no heartbeat. It is for a store that makes its own batches.
type Server struct {
	*keyspace
	subscriber *subscriber
	// Room that each Run reuses.
	ops     []op
	ordered []*op
}

// NewServer does no I/O. A Server that comes with an error must still be closed.
// After its backup of the holders was evicted, it grants nothing for backupGrace.
func NewServer(client redis.UniversalClient, config Config, format *Format, backupGrace time.Duration, listener Listener) (*Server, error) {
	// A grace helps only holders that have a heartbeat.
	config.Grace, listener.prefix = new(time.Duration), config.Prefix
	s := &Server{keyspace: newKeyspace(redisio.New(client, config.Policy), config, backupGrace)}
	s.layout.Store(&format.layout)
	s.subscriber = newSubscriber(s.deployment, channelName(config.Prefix, format.terms.channel), listener)
	return s, s.config.Refusal
}

// Clustered reports whether the client is for a Cluster, on which a Server does not work.
func (s *Server) Clustered() bool { return s.deployment.Clustered() }

// SetLogger must come before any request.
func (s *Server) SetLogger(logger *slog.Logger) { s.subscriber.logger = logger }

// Listen keeps the subscription open for a while, and reports whether messages are arriving.
func (s *Server) Listen() bool { return s.subscriber.listen() }

// Close leaves the caller's client open.
func (s *Server) Close() error {
	var closing sync.WaitGroup
	closing.Go(s.subscriber.close)
	closing.Go(s.inspections.Close)
	closing.Wait()
	return s.deployment.Close()
}

// Pager reads a listing, one page at each call. A page may be empty.
type Pager func(context.Context) (entries []store.Entry, more bool, err error)

// Pages describes the held names that start with prefix.
func (s *Server) Pages(prefix string) Pager {
	cursor, seen := uint64(0), map[string]bool{}
	return func(ctx context.Context) (entries []store.Entry, more bool, err error) {
		scanners, err := s.deployment.Scanners(ctx)
		if err != nil {
			return nil, false, err
		}
		entries, cursor, err = s.page(ctx, scanners[0], prefix, cursor, seen)
		return entries, cursor != 0, err
	}
}

// Run runs script once for each batch, in one round trip. No batch may be empty.
// The script includes batch.lua, and returns a list that starts with
// its reply. Run is for one goroutine at a time.
func (s *Server) Run(ctx context.Context, script *redisio.Script, batches []Batch) {
	s.ops, s.ordered = s.ops[:0], s.ordered[:0]
	for i := range batches {
		for _, o := range batches[i].Ops {
			t := o.Target
			s.ops = append(s.ops, op{keys: t.keys, run: run{verb: o.Verb, terms: t.terms, first: o.First, second: o.Second}, id: t.id})
		}
	}
	for i := range s.ops {
		s.ordered = append(s.ordered, &s.ops[i])
	}
	calls, start := make([]redisio.Call, len(batches)), 0
	for i := range batches {
		end := start + len(batches[i].Ops)
		calls[i], start = batchCodec{s.backups}.call(script, s.ordered[start:end], batches[i].LastArg), end
	}
	start = 0
	for i, result := range s.deployment.RunAll(ctx, calls, true) {
		end := start + len(batches[i].Ops)
		batches[i].decode(s.ops[start:end], s.ordered[start:end], result)
		start = end
	}
}

// decode takes the operations as they were given, and in the order in which they ran.
func (b *Batch) decode(ops []op, ordered []*op, result redisio.Result) {
	reply, _ := result.Reply.([]any)
	if result.Reply = nil; len(reply) > 0 {
		result.Reply, b.Rest = reply[0], reply[1:]
	}
	batchCodec{}.Decode(ordered, result)
	outcome := ordered[0].batch
	if b.Err = cmp.Or(outcome.Err, outcome.Unacknowledged); b.Err != nil {
		b.InDoubt = outcome.InDoubt || outcome.Err == nil
		return
	}
	b.Answers = slices.Grow(b.Answers[:0], len(ops))
	for i := range ops {
		b.Answers = append(b.Answers, Answer{int(ops[i].status), ops[i].firstValue, ops[i].secondValue, ops[i].err})
	}
}
