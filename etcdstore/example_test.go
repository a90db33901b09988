package etcdstore_test

import (
	"context"
	"fmt"
	"log"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/holdfast-lock/holdfast"
	"github.com/holdfast-lock/holdfast/etcdstore"
)

func ExampleNew() {
	etcd, err := clientv3.New(clientv3.Config{
		Endpoints:         []string{"etcd1:2379", "etcd2:2379", "etcd3:2379"},
		DialKeepAliveTime: 10 * time.Second, // stops sending to a frozen member
	})
	if err != nil {
		log.Fatal(err)
	}
	defer etcd.Close()
	locks := holdfast.New(etcdstore.New(etcd, etcdstore.Prefix("shop/locks/")))
	defer locks.Close()

	err = locks.Do(context.Background(), "order:42", func(ctx context.Context) error {
		fmt.Println("shipping under fence", holdfast.LeaseFrom(ctx).Fence())
		return nil
	})
	if err != nil {
		log.Print(err)
	}
}
