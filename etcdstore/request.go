package etcdstore

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/holdfast-lock/holdfast/store"
)

// requestTimeout ends a request that a frozen member or a dead leader swallowed.
const requestTimeout = 3 * time.Second

var errTimeout = store.Unavailable(errors.New("etcd: no answer"))

// request makes a call that is safe to repeat, and sorts its error. If the connection is
// replaced meanwhile, it calls once more.
func request[T any](ctx context.Context, b *backend, timeout time.Duration, call func(context.Context, *connection) (T, error)) (reply T, err error) {
	for range 2 {
		var l *connection
		if l, err = b.connection(ctx); err != nil {
			break
		}
		if reply, err = requestOn(ctx, b, l, timeout, call); err == nil || l.alive() {
			break
		}
	}
	return reply, err
}

// connection returns the connection to use.
func (b *backend) connection(ctx context.Context) (*connection, error) {
	switch {
	case b.invalid != nil:
		return nil, b.invalid
	case b.client.Ctx().Err() != nil:
		return nil, fmt.Errorf("%w: the etcd client was closed", store.ErrClosed)
	}
	return b.connections.get(ctx)
}

// requestOn is request on a given connection. If the token is refused, it logs in and calls again.
func requestOn[T any](ctx context.Context, b *backend, l *connection, timeout time.Duration, call func(context.Context, *connection) (T, error)) (reply T, err error) {
	bounded, cancel := context.WithTimeout(clientv3.WithRequireLeader(ctx), timeout)
	defer cancel()
	defer time.AfterFunc(suspectAfter, func() {
		b.login.suspect(l)
		b.connections.suspect(l)
	}).Stop()

	token, needsLogin := b.login.token.Load(), b.login.client != nil
	if token != nil || !needsLogin {
		reply, err = call(b.login.addToken(bounded), l)
		needsLogin = needsLogin && refusedToken(err)
	}
	if needsLogin {
		if err = b.login.renew(bounded, l, token); err == nil {
			reply, err = call(b.login.addToken(bounded), l)
		}
	}
	switch {
	case err == nil:
		return reply, nil
	case ctx.Err() != nil:
		return reply, ctx.Err()
	case bounded.Err() != nil:
		return reply, errTimeout
	}
	if err = classify(err); errors.Is(err, store.ErrUnavailable) {
		b.connections.suspect(l)
	}
	return reply, err
}

func classify(err error) error {
	if transient(err) {
		return store.Unavailable(fmt.Errorf("etcd: %w", err))
	}
	return fmt.Errorf("etcd: %w", err)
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
	return request(ctx, b, timeout, func(ctx context.Context, via *connection) (*clientv3.GetResponse, error) {
		return via.Get(ctx, key, options...)
	})
}

func (b *backend) txn(ctx context.Context, timeout time.Duration, conditions []clientv3.Cmp, ops ...clientv3.Op) (*clientv3.TxnResponse, error) {
	return request(ctx, b, timeout, func(ctx context.Context, via *connection) (*clientv3.TxnResponse, error) {
		return via.Txn(ctx).If(conditions...).Then(ops...).Commit()
	})
}
