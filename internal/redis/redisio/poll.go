package redisio

import (
	"cmp"
	"context"
	"iter"
	"sync/atomic"
	"time"
)

// askOthersAfter is how long a poll waits before it turns to its second choice of servers.
const askOthersAfter = 250 * time.Millisecond

// poll puts one question to several Sentinels or Cluster nodes at the same time, and
// to each only once. It is for one goroutine.
type poll[T any] struct {
	deployment *Deployment
	question   func(ctx context.Context, address string) (T, error)
	// sent is before any server was asked.
	sent    time.Time
	asked   map[string]bool
	pending int
	// failure is the first reason why a server gave no answer.
	failure error

	results chan pollResult[T]
	over    chan struct{}
}

type pollResult[T any] struct {
	from   string
	answer T
	err    error
}

// newPoll must be followed by a loop over its answers.
func newPoll[T any](d *Deployment, question func(context.Context, string) (T, error)) *poll[T] {
	return &poll[T]{
		deployment: d, question: question, sent: time.Now(),
		asked: map[string]bool{}, results: make(chan pollResult[T]), over: make(chan struct{}),
	}
}

// ask may also be called from the loop over the answers.
func (p *poll[T]) ask(addresses []string) {
	for _, address := range addresses {
		if !p.asked[address] && p.deployment.background(func(ctx context.Context) {
			answer, err := p.question(ctx, address)
			select {
			case p.results <- pollResult[T]{address, answer, err}:
			case <-p.over:
			}
		}) {
			p.asked[address] = true
			p.pending++
		}
	}
}

// answers yields each server's address and answer as they come. It asks others too,
// if the first servers are slow or their answers do not end the loop.
//
// Some servers may never answer, so it ends askTimeout after the first has. Until
// then there is nothing to go on, and a slow answer is worth its whole timeout.
func (p *poll[T]) answers(others []string) iter.Seq2[string, T] {
	return func(yield func(string, T) bool) {
		defer close(p.over)
		slow, enough := time.After(askOthersAfter), (<-chan time.Time)(nil)
		for {
			if p.pending == 0 {
				if p.ask(others); p.pending == 0 {
					return
				}
			}
			select {
			case <-slow:
				p.ask(others)
			case <-enough:
				return
			case r := <-p.results:
				if p.pending--; r.err != nil {
					p.failure = cmp.Or(p.failure, r.err)
					continue
				}
				if enough == nil {
					enough = time.After(askTimeout)
				}
				if !yield(r.from, r.answer) {
					return
				}
			}
		}
	}
}

// refreshOnce runs refresh in the background, unless it is running or has just run.
func (d *Deployment) refreshOnce(running *atomic.Bool, refresh func(context.Context)) {
	if running.CompareAndSwap(false, true) {
		d.background(func(ctx context.Context) {
			defer running.Store(false)
			refresh(ctx)
			sleep(ctx, leastPause)
		})
	}
}

// sleep returns early if ctx ends.
func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
}
