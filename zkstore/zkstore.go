// Package zkstore keeps holdfast's locks in ZooKeeper.
//
// A claim is an ephemeral sequential node under ROOT/NAME, and the nodes form a
// line in order of sequence. That is also the layout of Curator, kazoo and
// go-zookeeper, so they and holdfast can exclude each other. A grant is trusted
// within the session timeout that the server granted, from when the leader last
// certainly heard of the session. Its fence is the node's zxid, plus an offset
// that keeps fences rising when the ensemble loses its data.
package zkstore

import (
	"crypto/tls"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/go-zookeeper/zk"

	"github.com/holdfast-lock/holdfast/internal/consensus/recipe"
	"github.com/holdfast-lock/holdfast/internal/consensus/zkpath"
	"github.com/holdfast-lock/holdfast/internal/urlpart"
	"github.com/holdfast-lock/holdfast/store"
)

// DefaultRoot holds the locks unless [Root] says otherwise.
const DefaultRoot = "/holdfast"

// Option configures a store.
type Option func(*backend)

// Root sets the node under which each name has its directory. It is created if
// need be. The lock NAME is the one that other libraries call root/NAME.
func Root(path string) Option { return func(b *backend) { b.root = path } }

// Digest authenticates every session, and keeps the nodes that the store creates
// to that user unless [ACL] says otherwise.
func Digest(user, password string) Option {
	return func(b *backend) { b.digest = []byte(user + ":" + password) }
}

// ACL sets who may use the nodes that the store creates. The default is the user
// of [Digest] or, without one, everybody.
func ACL(acl ...zk.ACL) Option { return func(b *backend) { b.acl = slices.Clone(acl) } }

// TLS connects to the servers' secure ports.
func TLS(config *tls.Config) Option { return func(b *backend) { b.tls = config } }

// Interop names nodes so that another library's lock respects them. The default
// is [CuratorMutex]. holdfast respects the nodes of all of them, whichever is set.
func Interop(layout Layout) Option { return func(b *backend) { b.layout = layout } }

// New returns a store on the ensemble at servers, each a host with an optional
// port. It does no I/O; a bad argument makes every call fail with [holdfast.ErrInvalid].
//
// The store opens its own sessions, at least one for each TTL in use, because the driver
// does not tell what timeout a session of the caller's was granted.
func New(servers []string, options ...Option) store.Store {
	b := &backend{root: DefaultRoot}
	if err := b.configure(servers, options); err != nil {
		b.invalid = store.Invalid("%w", err)
	}
	b.sessions = recipe.NewSessions(sessionCapacity, b.openSession)
	return recipe.New(b)
}

type backend struct {
	servers []string
	root    string // without a final slash, so empty for "/"
	digest  []byte
	acl     []zk.ACL
	tls     *tls.Config
	layout  Layout
	invalid error // why no call can work

	hooks    store.Hooks
	sessions *recipe.Sessions[*session]
	existing directoryHints
}

func (b *backend) configure(servers []string, options []Option) (err error) {
	if b.servers, err = urlpart.Addresses(strings.Join(servers, ","), strconv.Itoa(zk.DefaultPort)); err != nil {
		return fmt.Errorf("the list of servers: %w", err)
	}
	for _, option := range options {
		if option == nil {
			return errors.New("an option is nil")
		}
		option(b)
	}
	if b.layout < CuratorMutex || b.layout > Kazoo {
		return fmt.Errorf("unknown layout %d", b.layout)
	}
	if !zkpath.Usable(b.root) {
		return fmt.Errorf("the root %q is not an absolute ZooKeeper path that clients may use", b.root)
	}
	b.root = strings.TrimSuffix(b.root, "/")
	if len(b.acl) == 0 {
		if b.acl = zk.WorldACL(zk.PermAll); b.digest != nil {
			b.acl = zk.AuthACL(zk.PermAll)
		}
	}
	return nil
}

func (b *backend) Attach(hooks store.Hooks) { b.hooks = hooks }

func (b *backend) Close() { b.sessions.Close() }
