package sale

import (
	"cmp"
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/singleflight"

	"github.com/holdfast-lock/holdfast/internal/redis/redisio"
)

// Shop runs any number of sales on one Redis server, Sentinel group or Cluster.
// It is safe for concurrent use, and any number of processes may share a sale.
type Shop struct {
	config
	redis     *redisio.Deployment
	purchases lanes[*purchase]
	moves     lanes[*move]
	summaries *redisio.Lane[*summaryRequest]
	archive   atomic.Pointer[Archive]

	handles    sync.Map // *handle by sale id; scripts detect one that is out of date
	recovering sync.Map // the ids of sales that were last seen catching up
	shared     singleflight.Group
	losses     atomic.Int64 // signs that Redis has lost something, after which other sales are looked at too

	// life ends, with the reason as its cause, once no call can succeed.
	life    context.Context
	end     context.CancelCauseFunc
	tasksMu sync.Mutex // orders the end of life with additions to tasks
	tasks   sync.WaitGroup
}

// lanes batches one kind of operation, which either waits for the replicas or does not.
type lanes[T redisio.Op] struct{ replicated, direct *redisio.Lane[T] }

func (l lanes[T]) of(replicated bool) *redisio.Lane[T] {
	if replicated {
		return l.replicated
	}
	return l.direct
}

func (l lanes[T]) close() {
	l.replicated.Close()
	l.direct.Close()
}

// New returns a Shop that uses client. It does no I/O.
func New(client redis.UniversalClient, options ...Option) *Shop {
	s := &Shop{config: config{policy: redisio.Policy{Prefix: DefaultPrefix}, patience: 5 * time.Second}}
	s.life, s.end = context.WithCancelCause(context.Background())
	if err := s.apply(options); err != nil {
		s.end(err)
	}
	s.logger = cmp.Or(s.logger, slog.Default())
	unobserved := func(int) {}
	onBatch := unobserved
	if s.observer != nil {
		onBatch = s.observer.Batch
	}
	s.redis = redisio.New(client, s.policy)
	s.purchases.replicated = redisio.NewLane(s.redis, purchaseCodec{replicated: true}, true, onBatch).PreferFullBatches()
	s.purchases.direct = redisio.NewLane(s.redis, purchaseCodec{}, false, onBatch).PreferFullBatches()
	s.moves.replicated = redisio.NewLane(s.redis, moveCodec{replicated: true}, true, unobserved)
	s.moves.direct = redisio.NewLane(s.redis, moveCodec{}, false, unobserved)
	s.summaries = redisio.NewLane(s.redis, summaryCodec{}, false, unobserved)
	return s
}

// Close ends the calls in progress. It leaves the Redis client open.
func (s *Shop) Close() error {
	s.tasksMu.Lock()
	s.end(ErrClosed)
	s.tasksMu.Unlock()
	s.purchases.close()
	s.moves.close()
	s.summaries.Close()
	s.tasks.Wait()
	return s.redis.Close()
}

// startTask reports false once the shop is closed. Otherwise Close waits for s.tasks.Done.
func (s *Shop) startTask() bool {
	s.tasksMu.Lock()
	defer s.tasksMu.Unlock()
	if s.life.Err() != nil {
		return false
	}
	s.tasks.Add(1)
	return true
}

// untilClosed returns a context that also ends when the shop is closed.
func (s *Shop) untilClosed(ctx context.Context) (context.Context, func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	stop := context.AfterFunc(s.life, func() { cancel(context.Cause(s.life)) })
	return ctx, func() {
		stop()
		cancel(nil)
	}
}
