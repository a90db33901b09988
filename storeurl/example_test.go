package storeurl_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/holdfast-lock/holdfast"
	"github.com/holdfast-lock/holdfast/storeurl"
)

func ExampleOpen() {
	dir, err := os.MkdirTemp("", "locks")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir)

	// On redis://cache:6379 or etcd://etcd1,etcd2,etcd3 the rest is the same.
	ctx := context.Background()
	locks, err := storeurl.Open(ctx, "sqlite:"+filepath.Join(dir, "locks.db"))
	if err != nil {
		log.Print(err)
		return
	}
	defer locks.Close()

	err = locks.Do(ctx, "order:42", func(ctx context.Context) error {
		fmt.Println("holding", holdfast.LeaseFrom(ctx).Name())
		return nil
	})
	fmt.Println(err)
	// Output:
	// holding order:42
	// <nil>
}
