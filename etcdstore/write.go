package etcdstore

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/holdfast-lock/holdfast/internal/consensus/recipe"
	"github.com/holdfast-lock/holdfast/store"
)

// batchSize stays within etcd's default of 128 operations in a transaction.
const batchSize = 63

var (
	errConditionFailed = fmt.Errorf("%w: its etcd lease takes no more claims", store.ErrLost)
	errWentBack        = store.Unavailable(errors.New("etcd: the revision went back, as after a restore"))
)

// write is one claim's operations in a shared transaction.
type write struct {
	recipe.Write
	ops []clientv3.Op
	// join makes the ops of a write that joins a line, once the offset is known.
	join func(recipe.Offset) []clientv3.Op
	// lease is the one that its key was or will be created on.
	lease *lease

	replies []*pb.ResponseOp
	// overQuota means that a send failed for want of space. etcd applies the
	// transaction that fills its quota, and reports that failure all the same.
	overQuota bool
}

func (b *backend) commit(ctx context.Context, writes []*write) (retryAlone []*write) {
	b.hooks.Batch(len(writes))
	replies, err := b.send(ctx, writes)
	if errors.Is(err, rpctypes.ErrNoSpace) {
		for _, w := range writes {
			w.overQuota = true
		}
	}
	if err != nil && len(writes) > 1 && !unanswered(err) {
		return writes
	}
	next := 0
	for _, w := range writes {
		if w.Err = err; err == nil {
			w.replies = replies[next : next+len(w.ops)]
			next += len(w.ops)
		}
	}
	return nil
}

// send commits the writes in one transaction, and returns a reply for each operation.
func (b *backend) send(ctx context.Context, writes []*write) ([]*pb.ResponseOp, error) {
	l, err := b.connection(ctx)
	if err != nil {
		return nil, err
	}
	if !slices.ContainsFunc(writes, func(w *write) bool { return w.join != nil }) {
		return b.sendOn(ctx, l, writes, storedOffset{})
	}
	for tried := (storedOffset{}); ; {
		offset, err := b.offsetOn(ctx, l, tried)
		if err != nil {
			return nil, err
		}
		if offset == tried { // so the other condition failed
			return nil, errConditionFailed
		}
		if replies, err := b.sendOn(ctx, l, writes, offset); !errors.Is(err, errConditionFailed) {
			return replies, err
		}
		tried = offset
	}
}

// sendOn fails with errConditionFailed if a joining lease has a tombstone, or the offset has changed.
func (b *backend) sendOn(ctx context.Context, l *connection, writes []*write, offset storedOffset) ([]*pb.ResponseOp, error) {
	var timeout time.Duration
	var leases []*lease
	var conditions []clientv3.Cmp
	ops := make([]clientv3.Op, 0, 2*len(writes))
	for _, w := range writes {
		if w.join != nil {
			if w.ops = w.join(offset.Offset); !slices.Contains(leases, w.lease) {
				leases = append(leases, w.lease)
				conditions = append(conditions, absent(w.lease.tombstone))
			}
		}
		ops, timeout = append(ops, w.ops...), max(timeout, w.lease.timeout())
	}
	if len(leases) > 0 {
		conditions = append(conditions, unchanged(b.offsetKey(), offset.modified))
	}
	if len(ops) == 1 && ops[0].IsDelete() { // a lone delete, which costs the server less outside a transaction
		reply, err := requestOn(ctx, b, l, timeout, func(ctx context.Context, l *connection) (clientv3.OpResponse, error) { return l.Do(ctx, ops[0]) })
		return []*pb.ResponseOp{{Response: &pb.ResponseOp_ResponseDeleteRange{ResponseDeleteRange: (*pb.DeleteRangeResponse)(reply.Del())}}}, err
	}
	reached := l.revision.Load()
	reply, err := requestOn(ctx, b, l, timeout, func(ctx context.Context, l *connection) (*clientv3.TxnResponse, error) {
		return l.Txn(ctx).If(conditions...).Then(ops...).Commit()
	})
	switch {
	case err != nil:
		return nil, err
	case reply.Header.GetRevision() < reached:
		// Behind etcd's gRPC proxy a connection outlives a restore. Its fences would repeat.
		l.abort()
		return nil, errWentBack
	case !reply.Succeeded:
		return nil, errConditionFailed
	}
	l.revision.Store(reply.Header.GetRevision())
	return reply.Responses, nil
}

// unanswered reports whether a request that failed with err may yet take effect.
func unanswered(err error) bool {
	return errors.Is(err, store.ErrUnavailable) || errors.Is(err, store.ErrClosed) || errors.Is(err, context.Canceled)
}

func absent(key string) clientv3.Cmp { return clientv3.Compare(clientv3.CreateRevision(key), "=", 0) }

// unchanged holds if that revision was the last to write key. Zero means that it is absent.
func unchanged(key string, modified int64) clientv3.Cmp {
	return clientv3.Compare(clientv3.ModRevision(key), "=", modified)
}
