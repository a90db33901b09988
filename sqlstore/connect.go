package sqlstore

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"time"

	"github.com/holdfast-lock/holdfast/internal/sql/sqldialect"
	"github.com/holdfast-lock/holdfast/store"
)

// timeouts is how long a connection may be silent.
type timeouts struct {
	// stall is when its server is suspected, and the idle connections are closed.
	stall time.Duration
	// timeout is when it is given up.
	timeout time.Duration
}

var usualTimeouts = timeouts{stall: 2 * time.Second, timeout: 10 * time.Second}

// connect calls f with a session, once the tables exist. If f finds them gone, they are
// created again and f is called once more.
func (s *lockTable) connect(ctx context.Context, p timeouts, f func(session) error) error {
	return s.attempt(ctx, p.timeout, func(ctx context.Context) error {
		return s.db.WithTables(ctx, func(n sqldialect.Namespace) error {
			if n.Outdated != nil && n.Dialect == Postgres { // elsewhere only hints and speed suffer
				s.warnOutdated.Do(func() {
					s.hooks.Logger.Warn("holdfast: fences can repeat after a failover or a restore", "reason", n.Outdated)
				})
			}
			return s.withSession(ctx, n, p.stall, f)
		})
	})
}

// connectIfExists is connect for those who take no lock. It creates nothing, and does
// not call f if there is no table.
func (s *lockTable) connectIfExists(ctx context.Context, f func(session) error) error {
	return s.attempt(ctx, usualTimeouts.timeout, func(ctx context.Context) error {
		for again := false; ; again = true {
			n, exists, err := s.db.Find(ctx)
			if exists && err == nil {
				err = s.withSession(ctx, n, usualTimeouts.stall, f)
			}
			if again || !sqldialect.Missing(err) {
				return err
			}
			s.db.Forget()
		}
	})
}

// attempt bounds f, and marks the failures that time may cure.
func (s *lockTable) attempt(ctx context.Context, timeout time.Duration, f func(context.Context) error) error {
	if s.invalid != nil {
		return s.invalid
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	err := f(ctx)
	if err == nil {
		return nil
	}
	s.counter.invalidate() // the next connection may lead to another server
	switch {
	case errors.Is(err, store.ErrUnavailable) || ctx.Err() != nil || sqldialect.Transient(err):
		return store.Unavailable(err)
	default:
		return fmt.Errorf("sqlstore: %w", err)
	}
}

func (s *lockTable) withSession(ctx context.Context, n sqldialect.Namespace, stall time.Duration, f func(session) error) error {
	s.batchesFitted.Do(func() { s.fitBatches(n.Dialect) })
	db := session{Namespace: n, ctx: ctx, conn: s.pool, table: s.table}
	if n.Dialect == SQLite {
		db.file = s.file
		return s.file.use(ctx, func() error { return f(db) })
	}
	// When the server's address moves, its connections may fall silent and stay open. Each
	// retry would hang on another of them, until the lease was lost.
	defer time.AfterFunc(stall, s.db.DropIdle).Stop()
	if s.resendsSafely {
		err := f(db)
		if sqldialect.ConnectionFailed(ctx, err) {
			s.db.DropIdle() // the connection that failed is among them
		}
		return err
	}
	return s.db.WithConn(ctx, func(conn *sql.Conn) error {
		db.conn = conn
		return f(db)
	})
}
