package sqlfence

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"hash/maphash"
	"maps"
	"slices"

	"github.com/holdfast-lock/holdfast/fence"
	"github.com/holdfast-lock/holdfast/internal/sql/sqldialect"
)

// stampThen stamps the holder in ctx and then, unless it is nil, runs f in a guarded transaction on the
// same connection. Stamping is safe to repeat, so a broken connection costs the caller nothing.
func (g *Guard) stampThen(ctx context.Context, f func(*sql.Tx) error) (err error) {
	all, err := g.tokens(ctx)
	if err != nil {
		return err
	}
	var stamped bool
	var result error
	for range 2 {
		err = g.db.Use(ctx, func(conn *sql.Conn, n sqldialect.Namespace) error {
			s := stamper{Guard: g, Namespace: n, conn: conn, commitFollows: f != nil}
			stamped, result = s.stampAndTransact(ctx, conn, all, f)
			// Use must not see the caller's own errors: a missing table would have it call again.
			if !stamped || sqldialect.ReadOnly(result) {
				return result
			}
			if result == nil {
				s.sweepIfDue(ctx)
			}
			return nil
		})
		if stamped || ctx.Err() != nil || !sqldialect.Transient(err) {
			break
		}
	}
	switch {
	case stamped:
		return result
	case errors.Is(err, ErrStale):
		return err
	}
	return fmt.Errorf("sqlfence: stamping: %w", err)
}

// stamper writes stamps on one connection.
type stamper struct {
	*Guard
	sqldialect.Namespace
	conn sqldialect.Querier
	// commitFollows says that the caller learns nothing until a later commit on this connection.
	commitFollows bool
}

func (s stamper) stampAndTransact(ctx context.Context, conn *sql.Conn, all []fence.Token, f func(*sql.Tx) error) (stamped bool, err error) {
	if s.Dialect == SQLite && f != nil {
		if stamped, err = s.stampInside(ctx, conn, all, f); stamped && err != nil {
			// The rollback took the stamp along, but earlier holders must stay shut out.
			_ = s.stampAll(ctx, all) // if this fails too, it is as if Do had never begun
		}
		return stamped, err
	}
	if err := sqldialect.RetryConflicts(ctx, func() error { return s.stampAll(ctx, all) }); err != nil || f == nil {
		return err == nil, err
	}
	return true, sqldialect.Transact(ctx, conn, nil, func(tx *sql.Tx) error {
		if err := f(tx); err != nil {
			return err
		}
		return s.Check(ctx, tx)
	})
}

// stampInside stamps as the first step of the transaction, which saves a commit and the check.
// That suits only SQLite, where no other writer can come between a transaction's first
// statement and its commit, and where a paused writer blocks its successor in any case.
func (s stamper) stampInside(ctx context.Context, conn *sql.Conn, all []fence.Token, f func(*sql.Tx) error) (stamped bool, result error) {
	err := sqldialect.RetryConflicts(ctx, func() error {
		result = sqldialect.Transact(ctx, conn, nil, func(tx *sql.Tx) error {
			s.conn = tx
			if err := s.stampAll(ctx, all); err != nil {
				return err
			}
			stamped = true
			return f(tx)
		})
		if stamped {
			return nil // f runs only once
		}
		return result
	})
	return stamped, cmp.Or(err, result)
}

func (s stamper) stampAll(ctx context.Context, all []fence.Token) error {
	for tokens := range slices.Chunk(all, namesPerStatement) {
		if err := s.stamp(ctx, tokens); err != nil {
			return err
		}
	}
	return nil
}

func (s stamper) stamp(ctx context.Context, tokens []fence.Token) error {
	// The usual holder has one lock and has not stamped yet, so it writes without reading.
	// One that comes again reads, which spares it a commit.
	if t := tokens[0]; len(tokens) == 1 && !t.Shared && !s.seen(t) {
		highest, err := s.raiseOne(ctx, t)
		if err != nil {
			return err
		}
		return t.Admit(max(highest, t.Fence))
	}
	stamps, err := readStamps(ctx, s.query, s.Namespace, tokens, s.expiresSoon(), "")
	if err != nil {
		return err
	}
	expiresSoon := slices.ContainsFunc(slices.Collect(maps.Values(stamps)), func(s stamp) bool { return s.expiresSoon })
	if err := admit(tokens, stamps); errors.Is(err, ErrStale) || err == nil && !expiresSoon {
		return err
	}
	// A later holder that got in since the read is as one that comes next: Check refuses.
	statement, args := s.upsert(tokens, s.highest())
	_, err = s.conn.ExecContext(ctx, s.Expand(statement), args...)
	return err
}

func (s stamper) query(ctx context.Context, text string, args []any, scan func(sqldialect.Row) error) error {
	return s.EachCommitted(ctx, s.conn, text, args, func(rows *sql.Rows) error { return scan(rows) })
}

// seen guesses whether this guard has stamped t before. A wrong guess only costs time.
func (g *Guard) seen(t fence.Token) bool {
	hash := maphash.Comparable(g.seed, t)
	return g.recent[hash%uint64(len(g.recent))].Swap(hash) == hash
}

// raiseOne stamps t, and returns the stamp that results. MySQL returns zero for a new row.
func (s stamper) raiseOne(ctx context.Context, t fence.Token) (highest int64, err error) {
	if s.Dialect == MySQL {
		statement, args := s.upsert([]fence.Token{t}, "LAST_INSERT_ID("+s.highest()+")")
		result, err := s.conn.ExecContext(ctx, s.Expand(statement), args...)
		if err != nil {
			return 0, err
		}
		return result.LastInsertId()
	}
	statement, args := s.upsert([]fence.Token{t}, s.highest())
	statement, results := statement+" RETURNING fence", []any{&highest}
	if s.Dialect == Postgres && s.commitFollows {
		// The commit that follows waits for the disk and the standbys, and takes the stamp with
		// it. A crash before that loses the stamp only together with the transaction it guards.
		statement, results = statement+", "+sqldialect.AsyncCommit, append(results, new(string))
	}
	err = s.conn.QueryRowContext(ctx, s.Expand(statement), args...).Scan(results...)
	return highest, err
}

func (s stamper) highest() string { return s.Greatest("holdfast_fences.fence", s.Inserted("fence")) }

// upsert returns a statement that adds the stamps of tokens, or sets them to raised.
func (s stamper) upsert(tokens []fence.Token, raised string) (statement string, args []any) {
	for _, t := range tokens {
		if t.Shared {
			t.Fence = 0 // raises nothing, but gives Check a row to lock
		}
		args = append(args, []byte(t.Name), t.Fence)
	}
	columns, row, assignments := "name, fence", "?, ?", "fence = "+raised
	if s.Outdated == nil {
		columns, row = columns+", expires", row+", "+s.expiry()
		assignments += ", expires = " + s.Greatest("holdfast_fences.expires", s.Inserted("expires"))
	}
	return "INSERT INTO {schema}holdfast_fences (" + columns + ") VALUES " + sqldialect.List("("+row+")", len(tokens)) +
		s.OnConflict("name") + assignments, args
}
