package etcdstore_test

import (
	"context"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"

	"github.com/holdfast-lock/holdfast"
	"github.com/holdfast-lock/holdfast/etcdstore"
	"github.com/holdfast-lock/holdfast/internal/recipe/recipetest"
)

// fullQuotaLeavesNoGhost has the transaction that fills the quota, which etcd
// applies and then reports as refused.
func (s server) fullQuotaLeavesNoGhost(t *testing.T) {
	var filled atomic.Bool
	fill := func(ctx context.Context, called string, request, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption) error {
		if err := invoke(ctx, called, request, reply, conn, options...); err != nil || !strings.HasSuffix(called, "/Txn") || filled.Swap(true) {
			return err
		}
		return rpctypes.ErrGRPCNoSpace
	}
	etcd, err := clientv3.New(clientv3.Config{
		Endpoints: []string{s.Addr}, Logger: zap.NewNop(), DialOptions: []grpc.DialOption{grpc.WithChainUnaryInterceptor(fill)},
	})
	require.NoError(t, err)
	t.Cleanup(func() { _ = etcd.Close() })

	client, name := recipetest.Client(t, etcdstore.New(etcd)), recipetest.Name()
	_, err = client.Lock(recipetest.Context(t), name)
	require.ErrorIs(t, err, rpctypes.ErrNoSpace)
	recipetest.Lock(t, client, recipetest.Name()) // this keeps the shared lease alive
	recipetest.Lock(t, s.client(t), name, holdfast.Wait(recipetest.Patience/2))
}
