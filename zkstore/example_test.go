package zkstore_test

import (
	"context"
	"fmt"
	"log"

	"github.com/holdfast-lock/holdfast"
	"github.com/holdfast-lock/holdfast/zkstore"
)

func ExampleNew() {
	locks := holdfast.New(zkstore.New([]string{"zk1", "zk2", "zk3:2181"}, zkstore.Root("/shop/locks")))
	defer locks.Close()

	// Curator's InterProcessMutex on /shop/locks/order:42 waits for this.
	err := locks.Do(context.Background(), "order:42", func(ctx context.Context) error {
		fmt.Println("shipping under fence", holdfast.LeaseFrom(ctx).Fence())
		return nil
	})
	if err != nil {
		log.Print(err)
	}
}
