package redlock_test

import (
	"context"
	"fmt"
	"log"

	"github.com/redis/go-redis/v9"

	"github.com/holdfast-lock/holdfast"
	"github.com/holdfast-lock/holdfast/redlock"
)

func ExampleNew() {
	var nodes []redis.UniversalClient
	for _, addr := range []string{"redis1:6379", "redis2:6379", "redis3:6379"} { // independent servers
		node := redis.NewClient(&redis.Options{Addr: addr})
		defer node.Close()
		nodes = append(nodes, node)
	}
	locks := holdfast.New(redlock.New(nodes))
	defer locks.Close()

	err := locks.Do(context.Background(), "order:42", func(ctx context.Context) error {
		fmt.Println("shipping under fence", holdfast.LeaseFrom(ctx).Fence())
		return nil
	})
	if err != nil {
		log.Print(err)
	}
}
