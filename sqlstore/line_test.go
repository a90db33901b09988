package sqlstore_test

import (
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/holdfast-lock/holdfast/internal/testserver"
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
