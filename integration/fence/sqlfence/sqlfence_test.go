package sqlfence_test

import (
	"context"
	"database/sql"
	"fmt"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/holdfast-lock/holdfast/fence"
	"github.com/holdfast-lock/holdfast/fence/sqlfence"
	"github.com/holdfast-lock/holdfast/integration/fence/fencetest"
	"github.com/holdfast-lock/holdfast/integration/testserver"
	"github.com/holdfast-lock/holdfast/internal/sql/sqldialect"
)

func TestMain(m *testing.M) {
	gormsCache := goleak.IgnoreAnyFunction("gorm.io/gorm/internal/lru.NewLRU[...].func1") // nothing can stop it
	testserver.Main(m, func() error { return goleak.Find(gormsCache) })
}

func exec(t *testing.T, db *sql.DB, statement string) {
	_, err := db.Exec(statement)
	require.NoError(t, err)
}

func TestGuard(t *testing.T) {
	t.Parallel()
	testserver.EachSQL(t, func(t *testing.T, url string) {
		db := testserver.OpenSQL(t, url)
		exec(t, db, "CREATE TABLE counter (n integer)")
		read := func(db sqldialect.Querier) (n int, err error) {
			return n, db.QueryRowContext(t.Context(), "SELECT COALESCE(max(n), 0) FROM counter").Scan(&n)
		}
		write := func(tx *sql.Tx, n int) error {
			_, err := tx.Exec(fmt.Sprint("UPDATE counter SET n = ", n))
			return err
		}
		fencetest.Run(t, func(t *testing.T) fencetest.Counter {
			exec(t, db, "DELETE FROM counter")
			exec(t, db, "INSERT INTO counter VALUES (0)")
			guard := sqlfence.New(db)
			return fencetest.Counter{
				Serial: strings.HasPrefix(url, "sqlite:"),
				Stamp:  guard.Stamp,
				Delete: func() { exec(t, db, "DELETE FROM counter") },
				Add: func(ctx context.Context, between func() error) error {
					return guard.Do(ctx, func(tx *sql.Tx) error {
						n, err := read(tx)
						if err == nil {
							err = between()
						}
						if err != nil {
							return err
						}
						return write(tx, n+1)
					})
				},
				Read: func() int {
					n, err := read(db)
					require.NoError(t, err)
					return n
				},
				Write: func(ctx context.Context, n int) error {
					return sqldialect.Transact(ctx, db, nil, func(tx *sql.Tx) error {
						require.NoError(t, write(tx, n))
						return sqlfence.New(db).Check(ctx, tx)
					})
				},
			}
		})
	})
}

func TestNoSuccessorStampsBetweenCheckAndCommit(t *testing.T) {
	t.Parallel()
	testserver.EachSQL(t, func(t *testing.T, url string) {
		db := testserver.OpenSQL(t, url)
		guard := sqlfence.New(db)
		for _, shared := range []bool{false, true} {
			name := fmt.Sprint(shared)
			ctx := fence.With(t.Context(), fence.Token{Name: name, Fence: 1, Shared: shared})
			require.NoError(t, guard.Stamp(ctx))
			tx, err := db.Begin()
			require.NoError(t, err)
			require.NoError(t, guard.Check(ctx, tx))

			stamped := make(chan error, 1)
			go func() { stamped <- guard.Stamp(fence.With(ctx, fence.Token{Name: name, Fence: 2})) }()
			require.Never(t, func() bool { return len(stamped) > 0 }, 200*time.Millisecond, 10*time.Millisecond)
			require.NoError(t, tx.Commit())
			require.NoError(t, <-stamped)
		}
	})
}

func TestOneConnectionIsEnough(t *testing.T) {
	t.Parallel()
	testserver.EachSQL(t, func(t *testing.T, url string) {
		db := testserver.OpenSQL(t, url)
		db.SetMaxOpenConns(1)
		require.NoError(t, sqlfence.New(db).Do(holder(t, "x", 1), func(*sql.Tx) error { return nil }))
	})
}

func TestDDLRefusesAnUnknownDialect(t *testing.T) {
	for _, d := range []sqlfence.Dialect{0, sqlfence.SQLite + 1} {
		script, err := sqlfence.DDL(d)
		require.ErrorContains(t, err, "use Postgres, MySQL or SQLite")
		require.Empty(t, script)
	}
}

// On SQLite, Do checks nothing at the end. A pool with deferred transactions lets a successor
// in beside a holder that has only read.
func TestOnSQLiteAHolderThatHasOnlyReadCannotWriteAfterItsSuccessor(t *testing.T) {
	t.Parallel()
	db, err := sql.Open("sqlite", "file:"+filepath.Join(t.TempDir(), "data.db")+"?_pragma=journal_mode(WAL)")
	require.NoError(t, err)
	defer db.Close()
	exec(t, db, "CREATE TABLE written (n integer)")
	guard, stale := sqlfence.New(db), holder(t, "x", 1)
	require.NoError(t, guard.Stamp(stale))
	err = guard.Do(stale, func(tx *sql.Tx) error {
		require.NoError(t, guard.Stamp(holder(t, "x", 2)))
		_, err := tx.Exec("INSERT INTO written VALUES (1)")
		return err
	})
	require.ErrorContains(t, err, "database is locked")
	require.ErrorIs(t, db.QueryRow("SELECT n FROM written").Scan(new(int)), sql.ErrNoRows)
}
