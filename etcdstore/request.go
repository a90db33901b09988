package etcdstore

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/status"

	"github.com/holdfast-lock/holdfast/store"
)

// requestTimeout ends a request that a frozen member or a dead leader swallowed.
const requestTimeout = 3 * time.Second

var errTimeout = store.Unavailable(errors.New("etcd: no answer"))

// request makes one call to the cluster, and sorts its error.
func request[T any](ctx context.Context, b *backend, timeout time.Duration, call func(context.Context) (T, error)) (T, error) {
	var reply T
	switch {
	case b.invalid != nil:
		return reply, b.invalid
	case b.client.Ctx().Err() != nil:
		return reply, fmt.Errorf("%w: the etcd client was closed", store.ErrClosed)
	}
	bounded, cancel := context.WithTimeout(clientv3.WithRequireLeader(ctx), timeout)
	defer cancel()
	err := b.reachable(bounded)
	if err == nil {
		reply, err = call(bounded)
	}
	switch {
	case err == nil:
		return reply, nil
	case ctx.Err() != nil:
		return reply, ctx.Err()
	case bounded.Err() != nil:
		return reply, errTimeout
	case transient(err):
		return reply, store.Unavailable(fmt.Errorf("etcd: %w", err))
	default:
		return reply, fmt.Errorf("etcd: %w", err)
	}
}

// reachable says why no member can be reached. The client's own calls would wait
// for one, and then report only that their time was up.
func (b *backend) reachable(ctx context.Context) error {
	conn := b.client.ActiveConnection()
	if conn == nil || conn.GetState() == connectivity.Ready {
		return nil
	}
	if _, err := pb.NewMaintenanceClient(conn).Status(ctx, &pb.StatusRequest{}); status.Code(err) == codes.Unavailable {
		return err
	}
	return nil
}

// transient reports whether time may cure err. After any other error but a
// full quota, the request is known to have had no effect.
func transient(err error) bool {
	if errors.Is(err, rpctypes.ErrTooManyRequests) || errors.Is(err, rpctypes.ErrInvalidAuthToken) || errors.Is(err, rpctypes.ErrAuthOldRevision) {
		return true
	}
	code := status.Code(err)
	if refusal, ok := errors.AsType[rpctypes.EtcdError](err); ok {
		code = refusal.Code()
	}
	switch code {
	case codes.Unavailable:
		// gRPC keeps only the text of a certificate error.
		return !strings.Contains(err.Error(), "x509: ") && !strings.Contains(err.Error(), "remote error: tls: ")
	case codes.Unknown, codes.Internal, codes.Canceled, codes.DeadlineExceeded, codes.Aborted:
		return true
	default:
		return false
	}
}

func (b *backend) get(ctx context.Context, timeout time.Duration, key string, options ...clientv3.OpOption) (*clientv3.GetResponse, error) {
	return request(ctx, b, timeout, func(ctx context.Context) (*clientv3.GetResponse, error) {
		return b.client.Get(ctx, key, options...)
	})
}

func (b *backend) txn(ctx context.Context, timeout time.Duration, conditions []clientv3.Cmp, ops ...clientv3.Op) (*clientv3.TxnResponse, error) {
	return request(ctx, b, timeout, func(ctx context.Context) (*clientv3.TxnResponse, error) {
		return b.client.Txn(ctx).If(conditions...).Then(ops...).Commit()
	})
}
