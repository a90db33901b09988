// Package storeurl opens any store from a URL, for programs that leave the
// choice to their configuration. It links every store's driver; a program that
// needs one store imports that store's package instead.
package storeurl

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/holdfast-lock/holdfast"
	"github.com/holdfast-lock/holdfast/store"
)

// opener opens the URLs of one family of schemes. It gets a URL without
// surrounding space and with a lower-case scheme, and returns the store and a
// function that closes the connections. A fault in the URL must match
// [holdfast.ErrInvalid], and no error may quote a password.
type opener func(rawURL string) (s store.Store, disconnect func() error, err error)

var openers = map[string]opener{
	"redis":           openRedis,
	"rediss":          openRedis,
	"redis+sentinel":  openRedis,
	"rediss+sentinel": openRedis,
	"redis+cluster":   openRedis,
	"rediss+cluster":  openRedis,
	"redlock":         openRedlock,
	"postgres":        openSQL,
	"postgresql":      openSQL,
	"mysql":           openSQL,
	"mariadb":         openSQL,
	"sqlite":          openSQL,
	"zk":              openZooKeeper,
	"etcd":            openEtcd,
}

// Open returns a client of the store that url names, such as
// redis://cache:6379/0?prefix=jobs: (docs/reference/urls.md lists the forms). Closing the
// client closes its connections. The options are those of [holdfast.New].
//
// Open need not reach the server, so an outage may show only at the first call.
// A fault in the URL matches [holdfast.ErrInvalid]. No error quotes a password.
func Open(ctx context.Context, url string, options ...holdfast.Option) (*holdfast.Client, error) {
	if ctx == nil {
		return nil, store.Invalid("the context is nil")
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	scheme, rest, _ := strings.Cut(strings.TrimSpace(url), ":")
	scheme = strings.ToLower(scheme)
	open, known := openers[scheme]
	if !known {
		// What stands in the scheme's place is not quoted: it may be a password.
		return nil, store.Invalid("a store URL must start with one of these schemes: %s",
			strings.Join(slices.Sorted(maps.Keys(openers)), ", "))
	}
	s, disconnect, err := open(scheme + ":" + rest)
	if err != nil {
		return nil, err
	}
	return holdfast.New(owner{s, disconnect}, options...), nil
}

// owner is a store whose connections end with it. The client closes its store
// last, after the releases of any functions that were still running.
type owner struct {
	store.Store
	disconnect func() error
}

// Unwrap lets the client find the optional methods of the store.
func (o owner) Unwrap() store.Store { return o.Store }

func (o owner) Close() error { return errors.Join(o.Store.Close(), o.disconnect()) }
