package etcdstore

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/connectivity"

	"github.com/holdfast-lock/holdfast/internal/consensus/recipe"
	"github.com/holdfast-lock/holdfast/store"
)

// etcd's client sends each request to the next member in turn, so one frozen
// member would swallow a part of every lock's requests. The store talks to one
// member at a time, and looks for another when that one is late.

const (
	// suspectAfter is how long a request may take before other members are tried.
	suspectAfter = 500 * time.Millisecond
	// headStart is how long one member is tried before the next is tried too.
	headStart = 250 * time.Millisecond
	// probeTimeout is how long a member may take to answer a new connection.
	probeTimeout = 10 * time.Second
)

// connection leads to one member. It never reconnects, since a new one
// may reach a cluster that has been restored from a backup.
type connection struct {
	clientv3.KV
	leases  clientv3.Lease
	watcher clientv3.Watcher
	// conn is nil if the caller's client has none.
	conn     *grpc.ClientConn
	endpoint string
	// ctx ends when the connection is dead.
	ctx   context.Context
	abort context.CancelFunc
	// revision is one that the cluster has reached, as this connection has seen.
	revision atomic.Int64
	offset   cachedOffset
}

func (l *connection) alive() bool { return l.ctx.Err() == nil }

// connections keeps the store connected to a member that answers.
type connections struct {
	// client is the caller's, or a copy of it that leaves logging in to the store.
	client *clientv3.Client
	// endpoints are the caller's, which may change.
	endpoints func() []string
	// wrapped means that the client has layers, such as a namespace, that a
	// connection of the store's own would go around.
	wrapped bool
	// probeKey is read to find out whether a member has a quorum.
	probeKey string
	// onBreak is called when the connection in use has died.
	onBreak func()
	ctx     context.Context
	running sync.WaitGroup

	mu      sync.Mutex
	current *connection // nil at first; it may be dead
	search  *pending
}

// pending is work that several callers wait for, and that outlasts each of them.
type pending struct {
	done chan struct{}
	err  error
}

func (p *pending) wait(ctx context.Context) error {
	select {
	case <-p.done:
		return p.err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func isWrapped(client *clientv3.Client) bool {
	return client.ActiveConnection() == nil || reflect.TypeOf(client.KV) != reflect.TypeOf(clientv3.NewKVFromKVClient(nil, nil))
}

// get returns the connection, and connects if there is none.
func (ls *connections) get(ctx context.Context) (*connection, error) {
	for {
		ls.mu.Lock()
		if l := ls.current; l != nil && l.alive() {
			ls.mu.Unlock()
			return l, nil
		}
		search := ls.startSearch()
		ls.mu.Unlock()
		if err := search.wait(ctx); err != nil {
			return nil, err
		}
	}
}

// suspect replaces l if another connection answers before it does. A cluster
// that is merely slow keeps its connection, which has a head start.
func (ls *connections) suspect(l *connection) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	if ls.current == l && !ls.wrapped {
		ls.startSearch()
	}
}

// startSearch needs ls.mu.
func (ls *connections) startSearch() *pending {
	if ls.search != nil {
		return ls.search
	}
	search, old := &pending{done: make(chan struct{})}, ls.current
	if ls.ctx.Err() != nil {
		search.err = store.ErrClosed
		close(search.done)
		return search
	}
	ls.search = search
	ls.running.Go(func() {
		defer close(search.done)
		l, err := ls.connect(old)
		ls.mu.Lock()
		defer ls.mu.Unlock()
		if ls.search, search.err = nil, err; err == nil && l != old {
			if ls.current = l; old != nil {
				old.abort()
			}
			ls.running.Go(func() {
				<-l.ctx.Done()
				ls.onBreak()
			})
		}
	})
	return search
}

// connect tries old if it is alive, and then new connections, to old's member last.
func (ls *connections) connect(old *connection) (*connection, error) {
	endpoints := []string{""}
	if !ls.wrapped {
		if endpoints = ls.endpoints(); len(endpoints) == 0 {
			return nil, store.Invalid("the etcd client has no endpoints")
		}
	}
	first, kept := rand.IntN(len(endpoints)), 0
	if old != nil {
		if first = slices.Index(endpoints, old.endpoint) + 1; old.alive() {
			kept = 1
		}
	}
	l, _, err := recipe.Dialer[*connection]{
		Servers: kept + len(endpoints), HeadStart: headStart,
		Dial: func(ctx context.Context, i int) (*connection, error) {
			if i < kept {
				return old, ls.probe(ctx, old.conn)
			}
			return ls.dial(ctx, endpoints[(first+i-kept)%len(endpoints)])
		},
		Discard: func(l *connection) {
			if l != old {
				l.abort()
			}
		},
	}.Connect(ls.ctx)
	return l, err
}

func (ls *connections) dial(ctx context.Context, endpoint string) (*connection, error) {
	c := ls.client
	if ls.wrapped {
		l := &connection{KV: c.KV, leases: c.Lease, watcher: c.Watcher, conn: c.ActiveConnection()}
		return ls.open(ctx, l, func() {})
	}
	conn, err := c.Dial(endpoint)
	if err != nil {
		return nil, fmt.Errorf("etcd: %w", err)
	}
	dropClientsToken(c, conn)
	l := &connection{
		KV:      clientv3.NewKVFromKVClient(pb.NewKVClient(conn), c),
		leases:  clientv3.NewLeaseFromLeaseClient(pb.NewLeaseClient(conn), c, 0),
		watcher: clientv3.NewWatchFromWatchClient(pb.NewWatchClient(conn), c),
		conn:    conn, endpoint: endpoint,
	}
	return ls.open(ctx, l, func() { _ = errors.Join(conn.Close(), l.watcher.Close(), l.leases.Close()) })
}

// open probes a new connection, and calls disconnect once that is dead.
func (ls *connections) open(ctx context.Context, l *connection, disconnect func()) (*connection, error) {
	if l.conn == nil {
		l.ctx, l.abort = context.WithCancel(ls.ctx)
		return l, nil
	}
	if err := ls.probe(ctx, l.conn); err != nil {
		disconnect()
		return nil, err
	}
	l.ctx, l.abort = context.WithCancel(ls.ctx)
	ls.running.Go(func() {
		l.conn.WaitForStateChange(l.ctx, connectivity.Ready)
		l.abort()
		disconnect()
	})
	return l, nil
}

// probe makes a read that needs a quorum. It goes past the client's wrappers,
// which would wait for a connection, and then report only that time was up.
func (ls *connections) probe(ctx context.Context, conn *grpc.ClientConn) error {
	ctx, cancel := context.WithTimeout(withoutToken(ctx), probeTimeout)
	defer cancel()
	_, err := pb.NewKVClient(conn).Range(ctx, &pb.RangeRequest{Key: []byte(ls.probeKey)})
	if err = clientv3.ContextError(ctx, err); err == nil || refusedUser(err) {
		return nil // it has answered
	}
	if ctx.Err() != nil {
		return errTimeout
	}
	return classify(err)
}

// wait returns when every connection is closed. ls.ctx must have ended.
func (ls *connections) wait() {
	ls.mu.Lock() // so that no search is just starting
	search := ls.search
	ls.mu.Unlock()
	if search != nil {
		<-search.done
	}
	ls.running.Wait()
}
