package sqlorders

import (
	"context"
	"database/sql"
	"hash/maphash"

	"github.com/holdfast-lock/holdfast/internal/sql/sqldialect"
)

// A process that freezes in a transaction keeps its sale's rows from every other, so the
// server is told to hang up on one that is silent for 5 s. SQLite has no server that could.
const (
	// These last for the transaction. They also have ids looked up by index, although
	// a young table's statistics say that it is empty.
	postgresSettings = "SELECT set_config('idle_in_transaction_session_timeout', '5s', true), " +
		"set_config('enable_seqscan', 'off', true), set_config('jit', 'off', true)"
	// MySQL's last for the session, which belongs to the caller's pool.
	mysqlSettings = "SET @holdfast_wait = @@wait_timeout, @holdfast_read = @@net_read_timeout, @holdfast_write = @@net_write_timeout, " +
		"wait_timeout = 5, net_read_timeout = 5, net_write_timeout = 5"
	mysqlReset = "SET wait_timeout = @holdfast_wait, net_read_timeout = @holdfast_read, net_write_timeout = @holdfast_write"
)

// limits bounds what a process asks of the database at once. Each channel is a semaphore.
type limits struct {
	// connections keeps a thousand busy sales from opening a thousand.
	connections chan struct{}
	// bySale allows one transaction for a sale. Those of a frozen process would otherwise
	// get its row one after another, and each keep it for 5 s. A few sales share a semaphore.
	bySale [256]chan struct{}
	seed   maphash.Seed
}

func newLimits() *limits {
	t := &limits{connections: make(chan struct{}, 12), seed: maphash.MakeSeed()}
	for i := range t.bySale {
		t.bySale[i] = make(chan struct{}, 1)
	}
	return t
}

// of gives all of SQLite's writers one semaphore: it has a single lock, which they would poll for.
func (t *limits) of(d sqldialect.Dialect, id string) chan struct{} {
	if d == sqldialect.SQLite {
		return t.bySale[0]
	}
	return t.bySale[maphash.String(t.seed, id)%uint64(len(t.bySale))]
}

func withPermit(ctx context.Context, semaphore chan struct{}, f func() error) error {
	select {
	case semaphore <- struct{}{}:
		defer func() { <-semaphore }()
		return f()
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (s *Store) withConn(ctx context.Context, f func(*sql.Conn, sqldialect.Namespace) error) error {
	if s.refusal != nil {
		return s.refusal
	}
	return withPermit(ctx, s.limits.connections, func() error {
		return sqldialect.RetryConflicts(ctx, func() error { return s.database.Use(ctx, f) })
	})
}

// use calls f outside a transaction, perhaps more than once.
func (s *Store) use(ctx context.Context, f func(tables) error) error {
	return classify(s.withConn(ctx, func(conn *sql.Conn, n sqldialect.Namespace) error { return f(tables{conn, n}) }))
}

// transact calls f in a transaction for the sale with that id, perhaps more than once.
func (s *Store) transact(ctx context.Context, id string, f func(tables) error) error {
	if s.refusal != nil {
		return s.refusal
	}
	n, err := s.database.Ready(ctx)
	if err != nil {
		return classify(err)
	}
	return classify(withPermit(ctx, s.limits.of(n.Dialect, id), func() error {
		return s.withConn(ctx, func(conn *sql.Conn, n sqldialect.Namespace) error { return transactOn(ctx, conn, n, f) })
	}))
}

// transactOn runs f in a transaction that the server ends if this process freezes.
func transactOn(ctx context.Context, conn *sql.Conn, n sqldialect.Namespace, f func(tables) error) error {
	if n.Dialect == sqldialect.MySQL {
		defer func() {
			if _, err := conn.ExecContext(ctx, mysqlReset); err != nil {
				sqldialect.Discard(conn)
			}
		}()
		if _, err := conn.ExecContext(ctx, mysqlSettings); err != nil {
			return err
		}
	}
	return sqldialect.Transact(ctx, conn, &sql.TxOptions{Isolation: n.Isolation()}, func(tx *sql.Tx) error {
		t := tables{tx, n}
		if n.Dialect == sqldialect.Postgres {
			if err := t.exec(ctx, postgresSettings); err != nil {
				return err
			}
		}
		return f(t)
	})
}
