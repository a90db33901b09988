package redisfence_test

import (
	"context"
	"fmt"
	"log"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"

	"github.com/holdfast-lock/holdfast/fence"
	"github.com/holdfast-lock/holdfast/fence/redisfence"
)

// Under a lock, pass the context that the client's Do gives you. Here two
// holders are told their fences, and the earlier one comes late.
func ExampleGuard_Do() {
	server, err := miniredis.Run()
	if err != nil {
		log.Fatal(err)
	}
	defer server.Close()
	rdb := redis.NewClient(&redis.Options{Addr: server.Addr()})
	defer rdb.Close()
	guard := redisfence.New(rdb)
	defer guard.Close()

	for _, n := range []int64{2, 1} {
		ctx := fence.With(context.Background(), fence.Token{Name: "report", Fence: n})
		fmt.Println(guard.Do(ctx, "report", func(tx redis.Cmdable) error {
			return tx.Set(ctx, "report", fmt.Sprint("by holder ", n), 0).Err()
		}))
	}
	fmt.Println(rdb.Get(context.Background(), "report").Val())
	// Output:
	// <nil>
	// holdfast: stale fence: "report" is at 2, past this holder's 1
	// by holder 2
}
