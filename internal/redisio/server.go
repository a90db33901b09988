package redisio

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

// server is one primary, whichever machine that is at the moment.
type server struct {
	deployment *Deployment
	client     atomic.Pointer[redis.UniversalClient]
}

func newServer(d *Deployment, client redis.UniversalClient) *server {
	s := &server{deployment: d}
	s.client.Store(&client)
	return s
}

// use follows a cluster client that has replaced its client for this address.
func (s *server) use(primary *redis.Client) {
	if *s.client.Load() != redis.UniversalClient(primary) {
		s.client.Store(new(redis.UniversalClient(primary)))
	}
}

func (s *server) replicated() bool { return false }

// run sends calls in one round trip and returns their results in order.
func (s *server) run(ctx context.Context, calls []Call, durable bool) []Result {
	results := s.send(ctx, calls, durable, false)
	var unloaded []Call
	var positions []int
	for i, result := range results {
		if result.Err != nil && redis.HasErrorPrefix(result.Err, "NOSCRIPT") {
			unloaded, positions = append(unloaded, calls[i]), append(positions, i)
		}
	}
	if len(unloaded) > 0 {
		for i, result := range s.send(ctx, unloaded, durable, true) {
			results[positions[i]] = result
		}
	}
	return results
}

func (s *server) send(ctx context.Context, calls []Call, _, withSource bool) []Result {
	client := *s.client.Load()
	commands := make([]sentOnce, len(calls))
	for i := range calls {
		commands[i] = calls[i].command(ctx, withSource)
	}
	sent := time.Now()
	var failure error
	if len(commands) == 1 {
		failure = client.Process(ctx, commands[0])
	} else {
		pipeline := client.Pipeline()
		for _, command := range commands {
			_ = pipeline.Process(ctx, command) // only queues
		}
		_, failure = pipeline.Exec(ctx)
	}
	results := make([]Result, len(calls))
	for i, command := range commands {
		reply, err := command.Result()
		switch {
		case errors.Is(err, redis.Nil):
			err = nil
		case err == nil && reply == nil:
			err = failure // the pipeline failed before this command was read
		}
		results[i] = Result{Reply: reply, Err: Classify(err), InDoubt: mayHaveRun(err), Sent: sent}
	}
	return results
}
