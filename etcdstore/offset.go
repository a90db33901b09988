package etcdstore

import (
	"context"
	"strconv"
	"sync"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/holdfast-lock/holdfast/internal/consensus/recipe"
)

// storedOffset is the value of the offset key. See [recipe.Offset].
type storedOffset struct {
	recipe.Offset
	// modified is the revision that wrote it.
	modified int64
}

// cachedOffset is the offset as one connection has read it.
type cachedOffset struct {
	mu      sync.Mutex
	current storedOffset // zero before the first read
	// connected is the time that fences on this connection must reach.
	connected time.Time
}

func (b *backend) offsetKey() string { return b.prefix + "%offset" }

// offsetOn returns the offset to join with on l. It asks the server if what it
// has is stale, which is the zero value at the first call.
func (b *backend) offsetOn(ctx context.Context, l *connection, stale storedOffset) (storedOffset, error) {
	cache := &l.offset
	cache.mu.Lock()
	defer cache.mu.Unlock()
	if cache.connected.IsZero() {
		cache.connected = time.Now()
	}
	if cache.current == stale {
		offset, err := b.raiseOffset(ctx, l, cache.connected)
		if err != nil {
			return storedOffset{}, err
		}
		cache.current = offset
	}
	return cache.current, nil
}

// raiseOffset returns an offset whose fences reach the time connected. Of clients
// that connect together one writes it, and the others find that enough.
func (b *backend) raiseOffset(ctx context.Context, l *connection, connected time.Time) (storedOffset, error) {
	key := b.offsetKey()
	for {
		reply, err := requestOn(ctx, b, l, requestTimeout, func(ctx context.Context, l *connection) (*clientv3.GetResponse, error) { return l.Get(ctx, key) })
		if err != nil {
			return storedOffset{}, err
		}
		var stored storedOffset
		revision := reply.Header.GetRevision()
		if len(reply.Kvs) > 0 {
			stored.modified = reply.Kvs[0].ModRevision
			if number, err := strconv.ParseInt(string(reply.Kvs[0].Value), 10, 64); err == nil {
				if stored.Offset = recipe.Offset(number); stored.Offset == recipe.Disabled || stored.Reaches(revision, connected) {
					return stored, nil
				}
			}
		}
		raised := stored.Raised(revision, revision, time.Now())
		written, err := requestOn(ctx, b, l, requestTimeout, func(ctx context.Context, l *connection) (*clientv3.TxnResponse, error) {
			return l.Txn(ctx).If(unchanged(key, stored.modified)).Then(clientv3.OpPut(key, strconv.FormatInt(int64(raised), 10))).Commit()
		})
		if err != nil {
			return storedOffset{}, err
		}
		if written.Succeeded {
			return storedOffset{raised, written.Header.GetRevision()}, nil
		}
	}
}
