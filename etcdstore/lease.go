package etcdstore

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/holdfast-lock/holdfast/store"
)

// leastSlack is the least by which a shared lease is longer than the TTL that
// it serves. The slack lets one keep-alive prove a whole TTL for many claims.
const leastSlack = 250 * time.Millisecond

// lease is an etcd lease. Nothing keeps it alive but the claims that ask. A
// shared one is never revoked, so what was proved about it stays true.
type lease struct {
	backend   *backend
	id        clientv3.LeaseID
	granted   time.Duration
	grantedOn *connection
	// tombstone is a key whose existence refuses any further claim on the lease.
	tombstone  string
	retired    atomic.Bool
	refreshing chan struct{} // held during a keep-alive

	mu         sync.Mutex
	validUntil time.Time // the lease cannot end before this
	keys       map[string]struct{}
}

func (b *backend) openLease(ctx context.Context, ttl time.Duration) (*lease, error) {
	return b.grantLease(ctx, ttl+max(ttl/10, leastSlack))
}

// grantLease rounds up to seconds. The server may raise the TTL further.
func (b *backend) grantLease(ctx context.Context, ttl time.Duration) (*lease, error) {
	via, err := b.connection(ctx)
	if err != nil {
		return nil, err
	}
	sent := time.Now()
	reply, err := requestOn(ctx, b, via, requestTimeout, func(ctx context.Context, via *connection) (*clientv3.LeaseGrantResponse, error) {
		return via.leases.Grant(ctx, int64((ttl-1)/time.Second+1))
	})
	if err != nil {
		return nil, err
	}
	granted := time.Duration(reply.TTL) * time.Second
	return &lease{
		backend: b, grantedOn: via, id: reply.ID, granted: granted, validUntil: sent.Add(granted), keys: map[string]struct{}{},
		tombstone: fmt.Sprintf("%s%%void-%x", b.prefix, reply.ID), refreshing: make(chan struct{}, 1),
	}, nil
}

func (l *lease) TTL() time.Duration { return l.granted - max(l.granted/11, leastSlack) }

// Retired is true once the connection has broken. A restored backup may have brought
// back keys that were deleted, and only the end of their lease removes them.
func (l *lease) Retired() bool {
	return l.retired.Load() || !l.grantedOn.alive() || !l.lastsTo(time.Now().Add(leastSlack))
}

func (l *lease) End(bool) {}

// timeout is how long a claim waits for one member before it may try another.
func (l *lease) timeout() time.Duration { return min(max(l.granted/4, time.Second), requestTimeout) }

func (l *lease) lastsTo(deadline time.Time) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return !l.validUntil.Before(deadline)
}

// prolong makes the lease last for TTL from since. Callers share keep-alives.
func (l *lease) prolong(ctx context.Context, since time.Time) error {
	deadline := since.Add(l.TTL())
	if l.lastsTo(deadline) {
		return nil
	}
	select {
	case l.refreshing <- struct{}{}:
		defer func() { <-l.refreshing }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if l.lastsTo(deadline) {
		return nil
	}
	sent := time.Now()
	reply, err := request(ctx, l.backend, l.timeout(), func(ctx context.Context, via *connection) (*clientv3.LeaseKeepAliveResponse, error) {
		return via.leases.KeepAliveOnce(ctx, l.id)
	})
	if err != nil {
		return l.failed(err)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.validUntil = sent.Add(time.Duration(reply.TTL) * time.Second)
	if l.validUntil.Before(deadline) {
		l.retired.Store(true)
		return store.Unavailable(errors.New("etcd: the lease was shortened"))
	}
	return nil
}

// failed turns the news that the lease has ended into ErrLost.
func (l *lease) failed(err error) error {
	if !errors.Is(err, rpctypes.ErrLeaseNotFound) {
		return err
	}
	l.retired.Store(true)
	return fmt.Errorf("%w: its etcd lease has ended", store.ErrLost)
}

// keyPrefix starts the keys that are created on the lease.
func (l *lease) keyPrefix(directory string) string {
	return directory + strconv.FormatInt(int64(l.id), 16) + "-"
}

// reserve returns a key in directory that no other claim uses now. Keys are used
// again, because etcd's index keeps a deleted key until compaction, and every
// listing of the directory would walk past all of them.
func (l *lease) reserve(directory string) string {
	keyPrefix := l.keyPrefix(directory)
	l.mu.Lock()
	defer l.mu.Unlock()
	for slot := 0; ; slot++ {
		key := keyPrefix + strconv.Itoa(slot)
		if _, taken := l.keys[key]; !taken {
			l.keys[key] = struct{}{}
			return key
		}
	}
}

// free gives back a key. If the key may still exist, or a request about it is
// unanswered, the lease must be retired first.
func (l *lease) free(key string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.retired.Load() {
		delete(l.keys, key)
	}
}
