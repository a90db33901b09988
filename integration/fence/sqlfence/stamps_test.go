package sqlfence_test

import (
	"database/sql"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-lock/holdfast/fence"
	"github.com/holdfast-lock/holdfast/fence/sqlfence"
	"github.com/holdfast-lock/holdfast/integration/testserver"
	"github.com/holdfast-lock/holdfast/internal/sql/sqldialect"
)

func TestStampsExpireAWeekAfterTheirLastUse(t *testing.T) {
	t.Parallel()
	testserver.EachSQL(t, func(t *testing.T, url string) {
		db := testserver.OpenSQL(t, url)
		guard, pages := sqlfence.New(db), make([]fence.Token, 900)
		for i := range pages {
			pages[i] = fence.Token{Name: fmt.Sprint("page", i), Fence: 2}
		}
		require.NoError(t, guard.Stamp(fence.With(t.Context(), pages...)))
		require.NoError(t, guard.Stamp(holder(t, "leader", 2)))
		stampsAfter := func(days time.Duration) (n int) {
			exec(t, db, fmt.Sprint("UPDATE holdfast_fences SET expires = expires - ", (days*24*time.Hour).Microseconds()))
			sweeping := sqlfence.New(db)
			for i := range int64(3) {
				require.NoError(t, sweeping.Stamp(holder(t, "sweeper", i+int64(100/days))))
			}
			require.NoError(t, db.QueryRow("SELECT count(*) FROM holdfast_fences").Scan(&n))
			return n
		}
		require.Equal(t, len(pages)+2, stampsAfter(7))
		require.NoError(t, guard.Stamp(holder(t, "leader", 2)), "the same holder is still at work")
		require.Equal(t, 2, stampsAfter(2))
		require.ErrorIs(t, guard.Stamp(holder(t, "leader", 1)), sqlfence.ErrStale)
	})
}

// With the log writer slowed, a crash loses whatever did not wait for the disk.
func TestAStampIsOnDiskOnceItsCallReturns(t *testing.T) {
	t.Parallel()
	server := testserver.Postgres(t, "wal_writer_delay=10s")
	db := testserver.OpenSQL(t, server.NewDatabase(t))
	guard := sqlfence.New(db)
	require.NoError(t, guard.Stamp(holder(t, "creates the table", 1)))
	for name, call := range map[string]func() error{
		"stamp": func() error { return guard.Stamp(holder(t, "stamp", 2)) },
		"do":    func() error { return guard.Do(holder(t, "do", 2), func(*sql.Tx) error { return nil }) },
	} {
		require.NoError(t, call())
		server.Restart()
		require.ErrorIs(t, guard.Stamp(holder(t, name, 1)), sqlfence.ErrStale, name)
	}
}

func TestADroppedTableReturnsAndTheFunctionRunsOnce(t *testing.T) {
	t.Parallel()
	testserver.EachSQL(t, func(t *testing.T, url string) {
		db := testserver.OpenSQL(t, url)
		guard, runs := sqlfence.New(db), 0
		require.NoError(t, guard.Stamp(holder(t, "x", 1)))
		exec(t, db, "DROP TABLE holdfast_fences")
		err := guard.Do(holder(t, "x", 2), func(tx *sql.Tx) error {
			runs++
			_, err := tx.Exec("DELETE FROM absent")
			return err
		})
		require.ErrorContains(t, err, "absent")
		require.True(t, sqldialect.Missing(err))
		require.Equal(t, 1, runs)
		require.ErrorIs(t, guard.Stamp(holder(t, "x", 1)), sqlfence.ErrStale)
	})
}

func TestAStampThatIsNotCommittedCountsForNothing(t *testing.T) {
	t.Parallel()
	db := testserver.OpenSQL(t, testserver.SharedMariaDB(t).NewDatabase(t)+"?tx_isolation=%27READ-UNCOMMITTED%27")
	guard, ctx := sqlfence.New(db), holder(t, "x", 1)
	require.NoError(t, guard.Stamp(ctx))
	tx, err := db.Begin()
	require.NoError(t, err)
	defer func() { _ = tx.Rollback() }()
	_, err = tx.Exec("UPDATE holdfast_fences SET fence = 2")
	require.NoError(t, err)
	require.NoError(t, guard.Stamp(ctx))
}
