package sqlstore_test

import (
	"database/sql"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/holdfast-lock/holdfast/integration/testserver"
	"github.com/holdfast-lock/holdfast/internal/sql/sqldialect"
	"github.com/holdfast-lock/holdfast/store"
)

func TestAReleaseWakesOneLocalWaiterAndOnlyTheFirstPolls(t *testing.T) {
	eachDatabase(t, func(t *testing.T, url string) {
		s, holder := bare(t, url), newClaim("x", 1, true)
		require.True(t, acquire(t, s, holder).Granted())
		var wakes [3]atomic.Int32
		for i := range wakes {
			c := newClaim("x", 1, true)
			c.Wake = func() { wakes[i].Add(1) }
			require.Equal(t, i > 0, acquire(t, s, c).Retry == time.Second)
		}
		require.NoError(t, s.Release(t.Context(), holder, 0))
		require.Equal(t, []int32{1, 0, 0}, []int32{wakes[0].Load(), wakes[1].Load(), wakes[2].Load()})
	})
}

func TestLostClaimsFailAloneInTheirBatch(t *testing.T) {
	eachDatabase(t, func(t *testing.T, url string) {
		s, claims := bare(t, url), make([]*store.Claim, 40)
		for i := range claims {
			claims[i] = newClaim(fmt.Sprint(i), 1, true)
			claims[i].TTL = time.Minute // so that releases do not wait for the disk
			require.True(t, acquire(t, s, claims[i]).Granted())
		}
		exec(t, testserver.OpenSQL(t, url), "DELETE FROM holdfast_locks WHERE id IN ('"+claims[7].ID+"', '"+claims[22].ID+"')")
		lost := func(call func(i int) error) (lost []int) {
			errs := make([]error, len(claims))
			var calls sync.WaitGroup
			for i := range claims {
				calls.Go(func() { errs[i] = call(i) })
			}
			calls.Wait()
			for i, err := range errs {
				if err != nil {
					require.ErrorIs(t, err, store.ErrLost)
					lost = append(lost, i)
				}
			}
			return lost
		}
		require.Equal(t, []int{7, 22}, lost(func(i int) error {
			_, err := s.Renew(t.Context(), claims[i], time.Duration(i+1)*time.Hour, 0)
			return err
		}))
		entry, err := s.Inspect(t.Context(), "9")
		require.NoError(t, err)
		require.InDelta(t, 10*time.Hour, entry.Holders[0].Left, float64(10*time.Minute), "each has its own lease")
		require.Equal(t, []int{7, 22}, lost(func(i int) error { return s.Release(t.Context(), claims[i], time.Duration(i%2)*time.Hour) }))
	})
}

func TestRowsThatNobodyAsksForAgainAreSwept(t *testing.T) {
	eachDatabase(t, func(t *testing.T, url string) {
		db, crashed, abandoned := testserver.OpenSQL(t, url), bare(t, url), newClaim("crashed", 1, true)
		acquire(t, crashed, abandoned)
		require.NoError(t, crashed.Close())
		exec(t, db, "UPDATE holdfast_locks SET expires = since")

		s, kept := bare(t, url), newClaim("kept", 1, true)
		acquire(t, s, kept)
		acquire(t, s, newClaim("live", 1, true))
		require.NoError(t, s.Release(t.Context(), kept, 100*time.Millisecond))
		await(t, "the sweeps", func() bool { return slices.Equal(namesIn(t, db), []string{"live"}) })
	})
}

func TestListPagesThroughWholeNames(t *testing.T) {
	eachDatabase(t, func(t *testing.T, url string) {
		// Seven readers for each name, so that a page ends inside one.
		const names, readers = 150, 7
		s := bare(t, url)
		var joining errgroup.Group
		joining.SetLimit(32)
		for i := range names * readers {
			joining.Go(func() error {
				_, err := s.Acquire(t.Context(), newClaim(fmt.Sprint(i%names), store.Unlimited, true))
				return err
			})
		}
		require.NoError(t, joining.Wait())
		listed := 0
		for entry, err := range s.List(t.Context(), "") {
			require.NoError(t, err)
			require.Len(t, entry.Holders, readers)
			listed++
		}
		require.Equal(t, names, listed)
	})
}

// A waiter can die between any two of its statements.
func TestAWaitersRowNeverOutlastsAPlace(t *testing.T) {
	eachDatabase(t, func(t *testing.T, url string) {
		require.True(t, acquire(t, bare(t, url), newClaim("x", 1, true)).Granted())
		direct := testserver.OpenSQL(t, url)
		check := func() {
			var long int
			err := direct.QueryRow("SELECT count(*) FROM holdfast_locks WHERE pid = 7 AND expires - since > 60000000").Scan(&long)
			if err != nil || long > 0 {
				t.Errorf("%d waiters would block the name for a grant's lease; error: %v", long, err)
			}
		}
		s := bareOn(t, intercepted(t, url, check))
		for _, limit := range []int{1, 3, store.Unlimited} {
			waiter := newClaim("x", limit, true)
			waiter.Owner.PID, waiter.Keep = 7, time.Hour
			require.False(t, acquire(t, s, waiter).Granted())
			check()
		}
	})
}

// crowd makes n claims on "x" at once, and keeps their places from lapsing.
func crowd(t *testing.T, url string, n, limit int) {
	s := bare(t, url)
	var joining errgroup.Group
	joining.SetLimit(64)
	for range n {
		joining.Go(func() error {
			_, err := s.Acquire(t.Context(), newClaim("x", limit, true))
			return err
		})
	}
	require.NoError(t, joining.Wait())
	require.NoError(t, s.Close())
	exec(t, testserver.OpenSQL(t, url), "UPDATE holdfast_locks SET expires = expires + 300000000")
}

// rowsRead is the server's count, which includes those that it did not return. db has one connection.
func rowsRead(t *testing.T, db *sql.DB, url string) (n int) {
	query := "SHOW SESSION STATUS WHERE variable_name IN ('Handler_read_key', 'Handler_read_next')"
	if strings.HasPrefix(url, "postgres:") {
		exec(t, db, "SELECT pg_stat_force_next_flush()")
		query = "SELECT relname, seq_tup_read + idx_tup_fetch FROM pg_stat_user_tables WHERE relname = 'holdfast_locks'"
	}
	require.NoError(t, sqldialect.Each(t.Context(), db, query, nil, func(rows *sql.Rows) error {
		var more int
		err := rows.Scan(new(string), &more)
		n += more
		return err
	}))
	return n
}

func TestALongLineIsNotReadWhole(t *testing.T) {
	for kind, limit := range map[string]int{"exclusive": 1, "semaphore": 3, "readers": store.Unlimited} {
		t.Run(kind, func(t *testing.T) {
			eachServer(t, func(t *testing.T, url string) {
				const length = 400
				crowd(t, url, length, limit)
				db := testserver.OpenSQL(t, url)
				db.SetMaxOpenConns(1)
				s := bareOn(t, db)
				var costs []int // the least counts, since a sweep reads the table
				for range 4 {
					before := rowsRead(t, db, url)
					require.False(t, acquire(t, s, newClaim("x", 1, false)).Granted())
					waiter := newClaim("x", 2, true)
					require.False(t, acquire(t, s, waiter).Granted())
					acquire(t, s, newClaim("x", store.Unlimited, true))
					require.False(t, acquire(t, s, waiter).Granted())
					costs = append(costs, rowsRead(t, db, url)-before)
				}
				require.Positive(t, slices.Min(costs))
				require.Less(t, slices.Min(costs), length/2)
			})
		})
	}
}

// A look at the head of a line must not be taken for the whole of it.
func TestRowsBeyondTheHeadOfALineCount(t *testing.T) {
	eachDatabase(t, func(t *testing.T, url string) {
		const limit = 30
		s := bare(t, url)
		crowd(t, url, 1, limit)
		crowd(t, url, limit-2, store.Unlimited)
		require.True(t, acquire(t, s, newClaim("x", store.Unlimited, true)).Granted(), "the last permit")
		require.False(t, acquire(t, s, newClaim("x", store.Unlimited, false)).Granted())
		require.False(t, acquire(t, s, newClaim("x", store.Unlimited, true)).Granted())
	})
}

func TestATryGetsPastAnyNumberOfDeadWaiters(t *testing.T) {
	eachDatabase(t, func(t *testing.T, url string) {
		s := bare(t, url)
		acquire(t, s, newClaim("the first sweep", 1, true))
		crowd(t, url, 200, 1)
		exec(t, testserver.OpenSQL(t, url), "UPDATE holdfast_locks SET expires = since")
		require.True(t, acquire(t, s, newClaim("x", 1, false)).Granted())
	})
}

// A caller's own pool may send arguments apart from the statement, and in another character set.
func TestABatchOfUnlikeClaimsKeepsEachOnesTerms(t *testing.T) {
	eachDatabase(t, func(t *testing.T, url string) {
		if strings.HasPrefix(url, "mysql:") {
			url += "?interpolateParams=false&charset=utf8mb3"
		}
		s, claims := bare(t, url), make([]*store.Claim, 90)
		states := make([]store.State, len(claims))
		var joining sync.WaitGroup
		for i := range claims {
			c := newClaim(fmt.Sprint("🔒'\x00", i/3), []int{1, 2, store.Unlimited}[i/3%3], true)
			c.TTL, c.Owner = time.Duration(i+1)*time.Hour, store.Owner{Host: fmt.Sprint("h", i), PID: i, Label: strings.Repeat("🔑", i%65)}
			claims[i] = c
			joining.Go(func() { states[i] = asking(t, s, c)() })
		}
		joining.Wait()
		for i, c := range claims {
			entry, err := s.Inspect(t.Context(), c.Name)
			require.NoError(t, err)
			require.Len(t, entry.Holders, min(c.Limit, 3))
			own := slices.IndexFunc(entry.Holders, func(p store.Party) bool { return p.Owner == c.Owner })
			if require.Equal(t, states[i].Granted(), own >= 0); own >= 0 {
				require.Equal(t, states[i].Fence, entry.Holders[own].Fence)
				require.InDelta(t, c.TTL, entry.Holders[own].Left, float64(10*time.Minute))
			}
		}
	})
}

// A second store stands for one whose replies were lost.
func TestABatchThatIsSentAgainGetsTheFencesOfItsRows(t *testing.T) {
	eachDatabase(t, func(t *testing.T, url string) {
		first, again := bare(t, url), bare(t, url)
		acquire(t, again, newClaim("warm", 1, true))
		claims, fences := make([]*store.Claim, 30), make([]int64, 30)
		for i := range claims {
			claims[i] = newClaim("x", store.Unlimited, true)
		}
		for _, s := range []store.Store{first, again} {
			var calls sync.WaitGroup
			for i, c := range claims {
				calls.Go(func() { fences[i] = acquire(t, s, c).Fence })
			}
			calls.Wait()
		}
		entry, err := first.Inspect(t.Context(), "x")
		require.NoError(t, err)
		var stored []int64
		for _, holder := range entry.Holders {
			stored = append(stored, holder.Fence)
		}
		require.ElementsMatch(t, stored, fences)
	})
}

// A search that ran on past its name would wait here. It would also read every deleted row on its
// way, and while a backup runs none of those is purged.
func TestTakingANameTouchesNoRowOfAnother(t *testing.T) {
	eachServer(t, func(t *testing.T, url string) {
		s, neighbour := bare(t, url), newClaim("z", 1, true)
		require.True(t, acquire(t, s, neighbour).Granted())
		releasing, err := testserver.OpenSQL(t, url).BeginTx(t.Context(), nil)
		require.NoError(t, err)
		defer func() { _ = releasing.Rollback() }()
		exec(t, releasing, "DELETE FROM holdfast_locks WHERE id = '"+neighbour.ID+"'")
		for i, limit := range []int{1, 3, store.Unlimited} {
			require.True(t, acquire(t, s, newClaim(fmt.Sprint("name-", i), limit, true)).Granted())
		}
	})
}
