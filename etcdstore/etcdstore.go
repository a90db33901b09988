// Package etcdstore keeps holdfast's locks in etcd.
//
// A claim is a key under PREFIX/NAME/ that is bound to a lease, and the keys
// form a line in order of creation. That is also the layout of etcd's own
// concurrency.Mutex and of "etcdctl lock", so they and holdfast exclude each
// other. A grant is trusted for the TTL that the server granted, from when the
// last answered keep-alive was sent. Its fence is the key's revision, plus an
// offset that keeps fences rising when the cluster loses its data.
package etcdstore

import (
	"context"
	"errors"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/holdfast-lock/holdfast/internal/consensus/recipe"
	"github.com/holdfast-lock/holdfast/store"
)

// DefaultPrefix starts every key unless [Prefix] says otherwise.
const DefaultPrefix = "holdfast/"

// Option configures a store.
type Option func(*backend)

// Prefix sets what every key starts with. It may be empty. The lock NAME is the
// one that "etcdctl lock" calls prefix+NAME.
func Prefix(prefix string) Option { return func(b *backend) { b.prefix = prefix } }

// New returns a store on client, which it leaves open. It does no I/O; a bad
// argument makes every call fail with [holdfast.ErrInvalid].
//
// The store opens a connection of its own, with the client's endpoints and settings.
func New(client *clientv3.Client, options ...Option) store.Store {
	b := &backend{client: client, prefix: DefaultPrefix}
	b.ctx, b.cancel = context.WithCancel(clientv3.WithRequireLeader(context.Background()))
	if err := b.configure(options); err != nil {
		b.invalid = store.Invalid("%w", err)
	}
	b.leases = recipe.NewSessions(0, b.openLease)
	b.writes = recipe.NewWriter(batchSize, b.commit)
	return recipe.New(b)
}

type backend struct {
	client *clientv3.Client
	prefix string
	// invalid is why no call can work.
	invalid error

	hooks       store.Hooks
	connections connections
	login       login
	leases      *recipe.Sessions[*lease]
	writes      *recipe.Writer[*write]
	// ctx is the parent of work that outlasts a call, and ends at Close.
	ctx    context.Context
	cancel context.CancelFunc
}

func (b *backend) configure(options []Option) error {
	if b.client == nil {
		return errors.New("the etcd client is nil")
	}
	for _, option := range options {
		if option == nil {
			return errors.New("an option is nil")
		}
		option(b)
	}
	b.connections = connections{client: b.client, endpoints: b.client.Endpoints, wrapped: isWrapped(b.client), probeKey: b.offsetKey(), ctx: b.ctx}
	b.connections.onBreak = func() { recipe.RenewAll(b.ctx, b.hooks) }
	if b.client.Username != "" && !b.connections.wrapped {
		b.connections.client = withTokenSource(b.client)
		b.login.client = b.connections.client
	}
	return nil
}

func (b *backend) Attach(hooks store.Hooks) { b.hooks = hooks }

func (b *backend) Close() {
	b.cancel()
	b.leases.Close()
	b.writes.Close()
	b.connections.wait()
}

// directory starts the keys of name. Since "/" is escaped, no name's directory
// holds another's.
func (b *backend) directory(name string) string { return b.prefix + escape(name) + "/" }

func escape(name string) string { return recipe.Escape(name, func(rune) bool { return false }) }
