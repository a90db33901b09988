// Cache rebuilds a missing entry once, however many requests miss it together.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"sync"
	"sync/atomic"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"

	"github.com/holdfast-lock/holdfast"
	"github.com/holdfast-lock/holdfast/fence/redisfence"
	"github.com/holdfast-lock/holdfast/memstore"
)

type cache struct {
	rdb   *redis.Client
	locks *holdfast.Client
	guard *redisfence.Guard
}

// get returns the entry for key. The guard keeps a builder that stalled from
// overwriting a newer entry.
func (c cache) get(ctx context.Context, key string, build func(context.Context) (string, error)) (string, error) {
	value, err := c.rdb.Get(ctx, key).Result()
	if !errors.Is(err, redis.Nil) {
		return value, err
	}
	err = c.locks.Do(ctx, "rebuild:"+key, func(ctx context.Context) error {
		return c.guard.Do(ctx, key, func(tx redis.Cmdable) error {
			// Whoever held the lock before may have built it.
			if value, err = c.rdb.Get(ctx, key).Result(); !errors.Is(err, redis.Nil) {
				return err
			}
			if value, err = build(ctx); err == nil {
				tx.Set(ctx, key, value, time.Hour)
			}
			return err
		})
	})
	return value, err
}

func main() {
	server, err := miniredis.Run()
	check(err)
	defer server.Close()
	rdb := redis.NewClient(&redis.Options{Addr: server.Addr()})
	defer rdb.Close()
	c := cache{rdb, holdfast.New(memstore.New()), redisfence.New(rdb)}
	defer c.locks.Close()
	defer c.guard.Close()

	var builds, served atomic.Int64
	build := func(ctx context.Context) (string, error) {
		time.Sleep(100 * time.Millisecond)
		return fmt.Sprint("edition ", builds.Add(1)), ctx.Err()
	}
	var requests sync.WaitGroup
	for range 100 {
		requests.Go(func() {
			page, err := c.get(context.Background(), "front-page", build)
			check(err)
			if page == "edition 1" {
				served.Add(1)
			}
		})
	}
	requests.Wait()
	fmt.Printf("%d requests served by %d build\n", served.Load(), builds.Load())
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
