package zkstore

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/holdfast-lock/holdfast/store"
)

// connection is the driver on one socket. It never reconnects.
type connection struct {
	*zk.Conn
	socket   *handshakenConn
	dead     chan struct{} // closed when the driver has let go of the socket
	markDead func()
	proof    proof
	offset   cachedOffset

	mu      sync.Mutex
	watches map[string]map[*func()]struct{} // by path, while the server has the watch
}

// connect returns a connection that is authenticated, and whose server has every write
// that earlier connections of the session sent or ever will deliver.
func (b *backend) connect(ctx context.Context, address string, asked sessionInfo) (*connection, error) {
	timeout := openTimeout
	if asked.SessionID != 0 {
		timeout = 2 * silenceLimit(asked.timeout()) // the session's time is running
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	sent := time.Now()
	socket, err := handshake(ctx, address, b.tls, asked)
	if errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE) {
		return nil, fmt.Errorf("the server hung up, as it does without a quorum or beyond maxClientCnxns: %w", err)
	} else if err != nil {
		return nil, err
	}
	l := &connection{socket: socket, dead: make(chan struct{}), watches: map[string]map[*func()]struct{}{}}
	l.proof.timeout, l.proof.heard = socket.granted.timeout(), sent
	l.markDead = sync.OnceFunc(func() { close(l.dead) })
	host := &oneHost{connection: l}
	l.Conn, _, err = zk.Connect([]string{address}, l.proof.timeout, zk.WithHostProvider(host), zk.WithDialer(host.dial),
		zk.WithLogger(host), zk.WithLogInfo(false), zk.WithEventCallback(func(e zk.Event) { l.fire(e.Path) }))
	if err != nil {
		l.abort()
		return nil, err
	}
	defer context.AfterFunc(ctx, l.abort)()
	if b.digest != nil {
		err = l.AddAuth("digest", b.digest)
	}
	if err == nil && asked.SessionID != 0 {
		_, err = l.Sync("/")
	}
	if err != nil {
		l.discard()
		return nil, fmt.Errorf("%s: %w", address, err)
	}
	return l, nil
}

// abort drops the connection, and leaves the session to the server.
func (l *connection) abort() { _ = l.socket.Close() }

// discard is abort for a connection that no session has taken.
func (l *connection) discard() {
	l.abort()
	<-l.dead
	l.Close()
}

func (l *connection) alive() bool {
	select {
	case <-l.dead:
		return false
	default:
		return true
	}
}

// refusals are the errors after which a request is known to have had no effect.
var refusals = []error{
	zk.ErrNoNode, zk.ErrNodeExists, zk.ErrNotEmpty, zk.ErrBadVersion, zk.ErrNoAuth, zk.ErrAuthFailed, zk.ErrInvalidACL,
	zk.ErrNoChildrenForEphemerals, zk.ErrBadArguments, zk.ErrInvalidPath, zk.ErrShortBuffer,
}

// The driver has no values for these codes.
const (
	unimplemented = "unknown error: -6"
	quotaExceeded = "unknown error: -125"
)

// classify marks the driver's error. One that leaves the outcome open ends the
// connection, so that whatever is read next comes after the request.
func (l *connection) classify(err error) error {
	switch {
	case err == nil:
		return nil
	case slices.Contains(refusals, err):
		return fmt.Errorf("zookeeper: %w", err)
	case err.Error() == unimplemented:
		return errNoTTLNodes
	case err.Error() == quotaExceeded:
		return errors.New("zookeeper: the quota of the root is used up")
	}
	l.abort()
	<-l.dead
	return store.Unavailable(fmt.Errorf("zookeeper: %s: %w", l.socket.RemoteAddr(), err))
}

// watch calls fire at the next change of the node at path, or of its children.
// Waiters share one watch, because the driver cannot remove one.
func (l *connection) watch(path string, children bool, fire func()) (stop func(), err error) {
	l.mu.Lock()
	waiters, set := l.watches[path]
	if !set {
		waiters = map[*func()]struct{}{}
		l.watches[path] = waiters
	}
	waiters[&fire] = struct{}{}
	l.mu.Unlock()
	stop = func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		delete(waiters, &fire)
	}
	if set {
		return stop, nil
	}
	if children {
		_, _, _, err = l.ChildrenW(path)
	} else {
		_, _, _, err = l.GetW(path)
	}
	if err != nil {
		if errors.Is(err, zk.ErrNoNode) {
			err = nil
		} else {
			stop()
		}
		l.fire(path)
	}
	return stop, l.classify(err)
}

func (l *connection) fire(path string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for fire := range l.watches[path] {
		(*fire)()
	}
	delete(l.watches, path)
}

func (l *connection) fireAll() {
	l.mu.Lock()
	paths := slices.Collect(maps.Keys(l.watches))
	l.mu.Unlock()
	for _, path := range paths {
		l.fire(path)
	}
}

// oneHost gives the driver its socket once, and takes a second request for
// one as the news that the connection is dead.
type oneHost struct {
	connection *connection
	asked      int
}

func (h *oneHost) Init([]string) error   { return nil }
func (h *oneHost) Len() int              { return 1 }
func (h *oneHost) Connected()            {}
func (h *oneHost) Printf(string, ...any) {}

func (h *oneHost) Next() (server string, retryStart bool) {
	if h.asked++; h.asked > 1 {
		h.connection.markDead()
	}
	return "", h.asked > 1
}

func (h *oneHost) dial(string, string, time.Duration) (net.Conn, error) {
	if h.asked > 1 {
		return nil, net.ErrClosed
	}
	return h.connection.socket, nil
}
