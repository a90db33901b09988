package redisio

import (
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/holdfast-lock/holdfast/internal/batch"
	"github.com/holdfast-lock/holdfast/store"
)

// batching keeps a script short enough not to hold up the server.
var batching = batch.Config{Size: 128, Flights: 8, Enough: 12, Far: 500 * time.Microsecond}

// Op is a pointer to an operation and its outcome.
type Op interface {
	comparable
	// Route is a key. It picks the server, and operations with equal routes
	// share a script.
	Route() string
}

// Codec turns operations into scripts and replies into outcomes.
type Codec[T Op] interface {
	// Encode gets operations of one route, which it may reorder.
	Encode(ops []T) Call
	// Decode gets them as Encode left them.
	Decode(ops []T, result Result)
}

// Lane group-commits one kind of operation. Each server has its own batches, so
// one that hangs delays no other.
type Lane[T Op] struct {
	deployment *Deployment
	codec      Codec[T]
	durable    bool
	batching   batch.Config
	onBatch    func(size int)

	batchers sync.Map   // by server
	mu       sync.Mutex // orders closed with additions to batchers
	closed   bool
}

// NewLane returns a lane. If it is durable, each round trip waits for the
// replicas. onBatch is told the number of operations in each.
func NewLane[T Op](d *Deployment, codec Codec[T], durable bool, onBatch func(size int)) *Lane[T] {
	return &Lane[T]{batching: batching, deployment: d, codec: codec, durable: durable, onBatch: onBatch}
}

// PreferFullBatches is for a script that costs much more to start than to give one more
// operation. While a batch is in flight to a near server, only a full one then follows it.
// Call it before the lane is used.
func (l *Lane[T]) PreferFullBatches() *Lane[T] {
	l.batching.Enough = l.batching.Size
	return l
}

// Do returns nil once op has been decoded. Otherwise see [batch.Batcher.Do].
func (l *Lane[T]) Do(ctx context.Context, op T) (inFlight <-chan struct{}, err error) {
	s, err := l.deployment.serverFor(ctx, op.Route())
	if err != nil {
		return nil, err
	}
	batcher := l.batcherFor(s)
	if batcher == nil {
		return nil, store.ErrClosed
	}
	if flight, alone := batcher.BeginDirect(); alone {
		defer batcher.EndDirect(flight)
		l.onBatch(1)
		l.send(ctx, s, [][]T{{op}})
		return nil, nil
	}
	return batcher.Do(ctx, op)
}

// Backlogged reports whether an operation on route would wait behind full batches.
func (l *Lane[T]) Backlogged(ctx context.Context, route string) bool {
	s, err := l.deployment.serverFor(ctx, route)
	if err != nil {
		return false
	}
	batcher, known := l.batchers.Load(s)
	return known && batcher.(*batch.Batcher[T]).Backlogged()
}

func (l *Lane[T]) batcherFor(s *server) *batch.Batcher[T] {
	batcher, known := l.batchers.Load(s)
	if !known {
		l.mu.Lock()
		defer l.mu.Unlock()
		if l.closed {
			return nil
		}
		batcher, _ = l.batchers.LoadOrStore(s, batch.New(l.batching, func(ctx context.Context, ops []T) {
			l.onBatch(len(ops))
			l.send(ctx, s, byRoute(ops))
		}))
	}
	return batcher.(*batch.Batcher[T])
}

// send runs one script for each group, all in one round trip.
func (l *Lane[T]) send(ctx context.Context, s *server, groups [][]T) {
	calls := make([]Call, len(groups))
	for i, ops := range groups {
		calls[i] = l.codec.Encode(ops)
	}
	var alone [][]T
	for i, result := range s.run(ctx, calls, l.durable) {
		if result.Err != nil && len(groups[i]) > 1 && blamesOneKey(result.Err) {
			alone = slices.AppendSeq(alone, slices.Chunk(groups[i], 1))
			continue
		}
		if l.codec.Decode(groups[i], result); result.Err == nil {
			calls[i].recycle()
		}
	}
	if len(alone) > 0 {
		l.send(ctx, s, alone)
	}
}

// byRoute splits ops by route and keeps their order within each.
func byRoute[T Op](ops []T) [][]T {
	if first := ops[0].Route(); !slices.ContainsFunc(ops, func(op T) bool { return op.Route() != first }) {
		return [][]T{ops}
	}
	slices.SortStableFunc(ops, func(a, b T) int { return strings.Compare(a.Route(), b.Route()) })
	var groups [][]T
	for start, i := 0, 1; i <= len(ops); i++ {
		if i == len(ops) || ops[i].Route() != ops[start].Route() {
			groups = append(groups, ops[start:i])
			start = i
		}
	}
	return groups
}

// Close fails the unsent operations and stops the lane's goroutines.
func (l *Lane[T]) Close() {
	l.mu.Lock()
	l.closed = true
	l.mu.Unlock()
	var closing sync.WaitGroup
	for _, batcher := range l.batchers.Range {
		closing.Go(batcher.(*batch.Batcher[T]).Close)
	}
	closing.Wait()
}
