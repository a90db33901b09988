package sqlorders_test

import (
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-lock/holdfast/integration/testserver"
	"github.com/holdfast-lock/holdfast/sale"
	"github.com/holdfast-lock/holdfast/sale/sqlorders"
)

// A count from before the last commit would not match the orders, and would halt a healthy sale.
func TestAClaimCountsTheCommitThatWasUnderWay(t *testing.T) {
	t.Parallel()
	testserver.EachSQL(t, func(t *testing.T, url string) {
		ctx := t.Context()
		claimer, writer := sqlorders.New(testserver.OpenSQL(t, url)), sqlorders.New(testserver.OpenSQL(t, url))
		info := sale.Info{Spec: sale.Spec{ID: phone, Stock: 1 << 30, Segments: 2}, Incarnation: "first", Created: time.Now()}

		// Each entry of the second segment's log takes one unit. They come until the next claim.
		write := func(epoch string, from sale.Position, begun func()) {
			defer begun()
			for {
				to := sale.Position{Index: from.Index + 1, Mark: epoch}
				result, err := writer.Store(ctx, &sale.Commit{Sale: info, Epoch: epoch, Logs: []sale.LogRange{{Segment: 1, From: from, To: to}}, Taken: 1})
				if ctx.Err() != nil || !assert.NoError(t, err) || !result.Stored {
					return
				}
				from = to
				begun()
			}
		}
		var writing sync.WaitGroup
		t.Cleanup(writing.Wait)
		for round := range 20 {
			epoch := fmt.Sprint(round)
			claim, err := claimer.Claim(ctx, sale.Settings{Info: info, Stage: sale.StageOpen}, "prefix", epoch)
			require.NoError(t, err)
			require.Equal(t, claim.Logs[1].Index, claim.Taken)

			begun := make(chan struct{})
			writing.Go(func() { write(epoch, claim.Logs[1], sync.OnceFunc(func() { close(begun) })) })
			<-begun
		}
	})
}

// A recovery that has read the orders would miss one that is committed later, and sell its unit again.
func TestACommitFromBeforeAClaimIsNotStored(t *testing.T) {
	t.Parallel()
	testserver.EachSQL(t, func(t *testing.T, url string) {
		ctx, store := t.Context(), sqlorders.New(testserver.OpenSQL(t, url))
		info := sale.Info{Spec: sale.Spec{ID: phone, Stock: 1, Segments: 1}, Incarnation: "first", Created: time.Now()}
		for _, epoch := range []string{"old", "new"} {
			_, err := store.Claim(ctx, sale.Settings{Info: info, Stage: sale.StageOpen}, "prefix", epoch)
			require.NoError(t, err)
		}
		storedIn := func(epoch string) bool {
			firstEntry := sale.LogRange{To: sale.Position{Index: 1, Mark: "mark"}}
			result, err := store.Store(ctx, &sale.Commit{Sale: info, Epoch: epoch, Logs: []sale.LogRange{firstEntry}, Taken: 1})
			require.NoError(t, err)
			return result.Stored
		}
		require.False(t, storedIn("old"))
		require.True(t, storedIn("new"))
	})
}
