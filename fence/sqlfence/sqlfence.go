// Package sqlfence refuses the writes of a stale lock holder in PostgreSQL,
// MySQL, MariaDB or SQLite. The lock may be in any store. Package fence
// explains the method.
package sqlfence

import (
	"context"
	"database/sql"
	"hash/maphash"
	"sync/atomic"
	"time"

	"github.com/holdfast-lock/holdfast/fence"
	"github.com/holdfast-lock/holdfast/internal/sql/fencetables"
	"github.com/holdfast-lock/holdfast/internal/sql/sqldialect"
	"github.com/holdfast-lock/holdfast/store"
)

// ErrStale is [fence.ErrStale].
var ErrStale = fence.ErrStale

// Dialect is a family of databases, for [DDL].
type Dialect = sqldialect.Dialect

// The dialects. MariaDB speaks MySQL.
const (
	Postgres = sqldialect.Postgres
	MySQL    = sqldialect.MySQL
	SQLite   = sqldialect.SQLite
)

// DDL returns the script that creates the guard's tables. Package sqlschema also
// writes the grants, and the tables of locks and sales.
func DDL(d Dialect) (string, error) { return sqldialect.Script(d, "", nil, fencetables.Schema) }

// Option configures a [Guard]. A bad one makes every call fail with the reason.
type Option func(*Guard) error

// Schema names the PostgreSQL schema, or the MySQL database, of the stamps. By default
// the guard uses its table in whichever schema has it, whatever the search_path.
func Schema(name string) Option {
	return func(g *Guard) error {
		g.schema = name
		return sqldialect.CheckSchemaName(name)
	}
}

// Retention sets how long a stamp is kept after its last use: 7 days by default, and from
// a second to 100 years. A holder that is paused for longer is no longer refused.
func Retention(d time.Duration) Option {
	return func(g *Guard) error {
		if g.retention = d; d < time.Second || d > 100*365*24*time.Hour {
			return store.Invalid("sqlfence: Retention is %v; it must be from a second to 100 years", d)
		}
		return nil
	}
}

// Guard guards the data in one database. It is safe for concurrent use.
type Guard struct {
	db        *sqldialect.Database
	schema    string
	retention time.Duration
	invalid   error // a bad argument

	seed      maphash.Seed
	recent    [256]atomic.Uint64 // hashes of tokens that were stamped lately
	nextSweep atomic.Pointer[time.Time]
}

// New returns a guard for db. It does no I/O, and creates its tables on first use.
func New(db *sql.DB, options ...Option) *Guard {
	g := &Guard{retention: 7 * 24 * time.Hour, seed: maphash.MakeSeed()}
	for _, option := range options {
		if option == nil {
			g.invalid = store.Invalid("sqlfence: an option is nil")
		} else if err := option(g); err != nil {
			g.invalid = err
		}
	}
	g.db = sqldialect.NewDatabase(db, fencetables.Schema, g.schema)
	return g
}

// Do stamps the fence of the lease in ctx, runs f in a transaction, and commits
// unless f fails or a later holder has stamped. Whatever f's writes depend on
// must be read inside f.
func (g *Guard) Do(ctx context.Context, f func(tx *sql.Tx) error) error {
	if f == nil {
		return store.Invalid("sqlfence: the function is nil")
	}
	return g.stampThen(ctx, f)
}

// Stamp shuts out all earlier holders of the lease in ctx. It is the first half
// of [Guard.Do], for callers with their own transactions: call it before they
// begin, and before the first read.
//
// It commits by itself. Inside the transaction, a paused holder would keep the
// stamp's row locked against its successor.
func (g *Guard) Stamp(ctx context.Context) error { return g.stampThen(ctx, nil) }

// tokens returns the fences of the holder in ctx.
func (g *Guard) tokens(ctx context.Context) ([]fence.Token, error) {
	if g.invalid != nil {
		return nil, g.invalid
	}
	return fence.From(ctx)
}
