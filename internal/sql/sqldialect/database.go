package sqldialect

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"sync/atomic"
	"time"

	"github.com/holdfast-lock/holdfast/store"
)

// Database is a pool in which a set of tables is found, or created, on first use. It
// heals when the tables or its connections are gone. A failure is not remembered.
type Database struct {
	*sql.DB
	schema    Schema
	named     string
	preparing chan struct{}
	ready     atomic.Pointer[Namespace]
}

// NewDatabase does no I/O. named, unless empty, is the schema that the user chose.
func NewDatabase(db *sql.DB, schema Schema, named string) *Database {
	return &Database{DB: db, schema: schema, named: named, preparing: make(chan struct{}, 1)}
}

// Known returns the namespace, or nil unless Ready has succeeded since the last Forget.
func (b *Database) Known() *Namespace { return b.ready.Load() }

// Forget makes the next use look for the tables again.
func (b *Database) Forget() { b.ready.Store(nil) }

// Ready returns the namespace once the tables exist.
func (b *Database) Ready(ctx context.Context) (Namespace, error) {
	if n := b.Known(); n != nil {
		return *n, nil
	}
	select {
	case b.preparing <- struct{}{}:
		defer func() { <-b.preparing }()
	case <-ctx.Done():
		return Namespace{}, ctx.Err()
	}
	if n := b.Known(); n != nil {
		return *n, nil
	}
	var n Namespace
	err := RetryConflicts(ctx, func() error {
		return b.WithConn(ctx, func(conn *sql.Conn) (err error) {
			n, err = b.schema.ensure(ctx, conn, b.named)
			return err
		})
	})
	if err == nil {
		b.ready.Store(&n)
	}
	return n, err
}

// Find is Ready for a caller that only reads: it creates and upgrades nothing.
// exists says that the first table does. The others may be absent, or of an earlier version.
func (b *Database) Find(ctx context.Context) (n Namespace, exists bool, err error) {
	if n := b.Known(); n != nil {
		return *n, true, nil
	}
	var c status
	err = RetryConflicts(ctx, func() error {
		return b.WithConn(ctx, func(conn *sql.Conn) (err error) {
			if n, err = b.schema.Locate(ctx, QueryOn(conn), b.named); err == nil {
				c, _, err = b.schema.examine(ctx, conn, n)
			}
			if exists = c != incomplete; err == nil && !exists {
				_, err = conn.ExecContext(ctx, n.Expand("SELECT 1 FROM {schema}"+b.schema.Tables[0].Name+" WHERE 1 = 0"))
				if exists = err == nil; Missing(err) {
					return nil
				}
			}
			return b.schema.explainDenial(n, err)
		})
	})
	switch c {
	case current:
		b.ready.Store(&n)
	case outdated:
		n.Outdated = errors.New("the tables of " + b.schema.Name + " are not up to date")
	}
	return n, exists, err
}

// Use calls f with one connection, once the tables exist. Given the pool itself,
// database/sql might send a statement again without saying so.
//
// If f finds that a table has gone, it is created again and f is called once more.
func (b *Database) Use(ctx context.Context, f func(*sql.Conn, Namespace) error) error {
	return b.WithTables(ctx, func(n Namespace) error {
		return b.WithConn(ctx, func(conn *sql.Conn) error { return f(conn, n) })
	})
}

// WithTables is [Database.Use] without the connection.
func (b *Database) WithTables(ctx context.Context, f func(Namespace) error) (err error) {
	for range 2 {
		var n Namespace
		if n, err = b.Ready(ctx); err != nil {
			return err
		}
		if err = f(n); !Missing(err) {
			return b.schema.explainDenial(n, err)
		}
		b.Forget()
	}
	return err
}

// WithConn calls f with one connection, and keeps a broken or read-only one out of the pool.
//
// After a switch-over, a connection to the old primary still answers, and refuses
// every write. The drivers would reuse it for ever. The idle connections lead to the
// same server, and each would cost another attempt, so they go too.
func (b *Database) WithConn(ctx context.Context, f func(*sql.Conn) error) error {
	if b.DB == nil {
		return store.Invalid("the *sql.DB is nil")
	}
	conn, err := b.Conn(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	if err = f(conn); ConnectionFailed(ctx, err) {
		Discard(conn)
		b.DropIdle()
	}
	return err
}

// ConnectionFailed reports whether err shows its connection to be broken, or its server to be
// read-only. A caller that gives up says nothing about the server. SQLite has no server,
// and a database in memory would end with its connection.
func ConnectionFailed(ctx context.Context, err error) bool {
	var sqlite sqliteError
	k := classify(err)
	return (k == outage || k == readOnly) && ctx.Err() == nil && !errors.As(err, &sqlite) && !errors.Is(err, context.Canceled)
}

// DropIdle closes the pool's idle connections.
func (b *Database) DropIdle() {
	// A driver may ping a connection as it leaves the pool, and the server may never answer.
	const patience = 5 * time.Millisecond
	for range b.Stats().Idle {
		if b.Stats().Idle == 0 {
			return
		}
		ctx, cancel := context.WithTimeout(context.Background(), patience)
		if conn, err := b.Conn(ctx); err == nil {
			Discard(conn)
		}
		cancel()
	}
}

// Discard closes conn for good, where its Close would return it to the pool.
func Discard(conn *sql.Conn) { _ = conn.Raw(func(any) error { return driver.ErrBadConn }) }
