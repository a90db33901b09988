package sqlfence

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"

	"github.com/holdfast-lock/holdfast/fence"
	"github.com/holdfast-lock/holdfast/internal/sql/fencetables"
	"github.com/holdfast-lock/holdfast/internal/sql/sqldialect"
	"github.com/holdfast-lock/holdfast/store"
)

// namesPerStatement stays far below every database's limit on parameters.
const namesPerStatement = 400

// Tx is a transaction of database/sql, or of a library on top of it: a *sql.Tx,
// a *sqlx.Tx, or the Statement.ConnPool of a GORM transaction.
type Tx interface {
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
}

// Check is the second half of [Guard.Do]. Call it last in each transaction, and
// roll back if it fails. If it passes, no later holder can stamp until tx ends.
func (g *Guard) Check(ctx context.Context, tx Tx) error {
	// Outside a transaction the check would pass, and protect nothing. GORM has one type for both.
	if _, commits := tx.(interface{ Commit() error }); !commits || tx == (*sql.Tx)(nil) {
		return store.Invalid("sqlfence: Check needs a transaction, and got %T", tx)
	}
	return g.check(ctx, sqldialect.QueryOn(tx))
}

// PgxRows is the part of pgx.Rows that [CheckPgx] uses.
type PgxRows interface {
	Next() bool
	Scan(dest ...any) error
	Err() error
	Close()
}

// PgxTx is the part of pgx.Tx that [CheckPgx] needs. A pool or a connection lacks Commit.
type PgxTx[R PgxRows] interface {
	Query(ctx context.Context, query string, args ...any) (R, error)
	Commit(ctx context.Context) error
}

// CheckPgx is [Guard.Check] for a pgx.Tx. Make the guard with pgx's stdlib.OpenDBFromPool.
func CheckPgx[R PgxRows](ctx context.Context, g *Guard, tx PgxTx[R]) error {
	if g == nil || tx == nil {
		return store.Invalid("sqlfence: CheckPgx needs a guard and a transaction")
	}
	return g.check(ctx, func(ctx context.Context, query string, args []any, scan func(sqldialect.Row) error) error {
		rows, err := tx.Query(ctx, query, args...)
		if err != nil {
			return err
		}
		defer rows.Close()
		return sqldialect.ScanAll(rows, func(rows R) error { return scan(rows) })
	})
}

func (g *Guard) check(ctx context.Context, inTx sqldialect.Query) error {
	all, err := g.tokens(ctx)
	if err != nil {
		return err
	}
	n := g.db.Known()
	if n == nil {
		// Ready would want a second connection, which the pool may not have.
		located, err := fencetables.Schema.Locate(ctx, inTx, g.schema)
		if err != nil {
			return fmt.Errorf("sqlfence: %w", err)
		}
		n = &located
	}
	for tokens := range slices.Chunk(all, namesPerStatement) {
		stamps, err := readStamps(ctx, inTx, *n, tokens, "1 = 0", n.ForShare())
		if err != nil && !sqldialect.Missing(err) {
			return fmt.Errorf("sqlfence: reading stamps: %w", err)
		}
		if err := admit(tokens, stamps); err != nil {
			return err
		}
	}
	return nil
}

// stamp is a row of holdfast_fences.
type stamp struct {
	fence int64
	// expiresSoon is set if the row would expire within the retention.
	expiresSoon bool
}

// readStamps returns the stamps of tokens by name. expiresSoon is the condition for that field.
func readStamps(ctx context.Context, query sqldialect.Query, n sqldialect.Namespace, tokens []fence.Token, expiresSoon, lock string) (map[string]stamp, error) {
	names := make([]any, len(tokens))
	for i, t := range tokens {
		names[i] = []byte(t.Name)
	}
	stamps := make(map[string]stamp, len(tokens))
	text := "SELECT name, fence, " + expiresSoon + " FROM {schema}holdfast_fences WHERE name IN (" + sqldialect.List("?", len(names)) + ") ORDER BY name" + lock
	return stamps, query(ctx, n.Expand(text), names, func(row sqldialect.Row) error {
		var name []byte
		var s stamp
		err := row.Scan(&name, &s.fence, &s.expiresSoon)
		stamps[string(name)] = s
		return err
	})
}

// admit compares tokens with their stamps.
func admit(tokens []fence.Token, stamps map[string]stamp) error {
	var unstamped error
	for _, t := range tokens {
		s, found := stamps[t.Name]
		switch err := t.Admit(s.fence); {
		case errors.Is(err, ErrStale):
			return err
		case err != nil || !found:
			unstamped = fmt.Errorf("%w: %q", fence.ErrNotStamped, t.Name)
		}
	}
	return unstamped
}
