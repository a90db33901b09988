package engine_test

import (
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-lock/holdfast/integration/testserver"
	"github.com/holdfast-lock/holdfast/sale"
)

// remember returns a function that takes the keys that match back to how they are now. The
// server stays the same, so nothing but the database can show that this has happened.
func (f *fixture) remember(pattern string) (rollBack func()) {
	dumps := map[string]string{}
	for _, key := range f.redis.Keys(f.ctx, f.prefix+pattern).Val() {
		dumps[key] = f.redis.Dump(f.ctx, key).Val()
	}
	require.NotEmpty(f.t, dumps)
	return func() {
		_, err := f.redis.TxPipelined(f.ctx, func(tx redis.Pipeliner) error {
			for key, dump := range dumps {
				tx.RestoreReplace(f.ctx, key, 0, dump)
			}
			return nil
		})
		require.NoError(f.t, err)
	}
}

// winners sends a crowd of new buyers, and counts those who are told yes.
func (f *fixture) winners(name string, buyers int) int64 {
	var won atomic.Int64
	together(buyers, func(i int) {
		if _, err := f.try(fmt.Sprint(name, i), 1, "k"); err == nil {
			won.Add(1)
		} else {
			assert.ErrorIs(f.t, err, sale.ErrSoldOut)
		}
	})
	return won.Load()
}

// logText collects what a shop logs.
type logText struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *logText) Write(line []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(line)
}

func (l *logText) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}

func (l *logText) option() sale.Option { return sale.Logger(slog.New(slog.NewTextHandler(l, nil))) }

func TestYesComesOnlyAfterTheCommit(t *testing.T) {
	t.Parallel()
	client := testserver.Redis(t).Client()
	testserver.EachSQL(t, func(t *testing.T, url string) {
		f := storedOn(t, client, url, sale.Spec{Stock: 60, Hold: time.Hour})
		shops := []*fixture{f, f.through(client), f.through(client)}
		together(60, func(i int) {
			stateOfRow := func(id string) (state string) {
				assert.NoError(t, f.db.QueryRow("SELECT state FROM holdfast_orders WHERE id = '"+id+"'").Scan(&state))
				return state
			}
			order, err := shops[i%3].try(fmt.Sprint(i), 1, "")
			assert.NoError(t, err)
			assert.Equal(t, "held", stateOfRow(order.ID))
			_, err = shops[i%2].Confirm(f.ctx, order.ID)
			assert.NoError(t, err)
			assert.Equal(t, "sold", stateOfRow(order.ID))
		})
		f.audited(0, 0, 60)
	})
}

func TestRedisThatGoesBackUnnoticedSellsNoUnitTwice(t *testing.T) {
	t.Parallel()
	client := testserver.Redis(t).Client()
	testserver.EachSQL(t, func(t *testing.T, url string) {
		f := storedOn(t, client, url, sale.Spec{Stock: 100, PerBuyer: 1, Segments: 2})
		f.buyMany(10)
		rollBack := f.remember("*")
		require.EqualValues(t, 80, f.winners("first", 80))
		rollBack()
		require.EqualValues(t, 10, f.winners("second", 100))
		f.audited(0, 0, 100)
	})
}

// The new history reaches the position that the database has, and passes it.
func TestLogThatIsRewrittenToTheSameLengthIsNotTakenForTheStoredOne(t *testing.T) {
	f, _ := newStored(t, sale.Spec{Stock: 2})
	rollBack := f.remember("*")
	f.buy("a", 1, "")
	rollBack()
	f.buy("b", 1, "")
	f.audited(0, 0, 2)
}

func TestSaleGoesOnAfterARestart(t *testing.T) {
	t.Parallel()
	for name, restart := range map[string]func(*testserver.RedisServer){
		"old snapshot": func(s *testserver.RedisServer) { s.Restart() }, "no snapshot": (*testserver.RedisServer).RestartEmpty,
	} {
		t.Run(name, func(t *testing.T) {
			spec := sale.Spec{ID: "phone", Stock: 3, PerBuyer: 1, Hold: time.Hour}
			f, server := newStored(t, spec)
			var log logText
			f = f.through(f.redis, log.option())
			paid := f.buy("payer", 1, "k")
			require.NoError(t, f.Pause(f.ctx, "phone"))
			server.Snapshot()
			f.must(f.Confirm(f.ctx, paid.ID))
			require.NoError(t, f.Resume(f.ctx, "phone"))
			require.NoError(t, f.Restock(f.ctx, "phone", 2, "lorry"))
			late := f.buy("late", 1, "k")

			restart(server)
			f.refuse("late", 1, sale.ErrLimit) // and not ErrPaused
			require.Contains(t, log.String(), "sale: loaded")
			require.Equal(t, sale.Sold, f.must(f.Order(f.ctx, paid.ID)).State)
			require.NoError(t, f.Restock(f.ctx, "phone", 2, "lorry"))
			f.audited(3, 1, 1)

			server.Snapshot()
			require.NoError(t, f.End(f.ctx, "phone"))
			restart(server)
			require.NoError(t, f.through(f.redis).Create(f.ctx, spec))
			f.must(f.Confirm(f.ctx, late.ID))
			f.refuse("new", 1, sale.ErrEnded)
			f.audited(3, 0, 2)

			server.Snapshot()
			require.NoError(t, f.Delete(f.ctx, "phone"))
			restart(server)
			f.refuse("new", 1, sale.ErrUnknownSale)
			require.Empty(t, f.redis.Keys(f.ctx, "*phone*").Val())
		})
	}
}

func TestHoldThatIsPaidInTheDatabaseDoesNotExpireInRedis(t *testing.T) {
	f, _ := newStored(t, sale.Spec{Stock: 1, Hold: time.Hour})
	recorded := newTable()
	order := f.buy("u", 1, "")
	rollBack := f.remember("*")
	f.must(f.Confirm(f.ctx, order.ID))
	rollBack()
	f.age(time.Hour)
	f.consume("g", recorded.record)
	f.refuse("v", 1, sale.ErrSoldOut)
	f.audited(0, 0, 1)
	f.awaitDrained("g")
	f.requireRecorded(recorded)
}

func TestPaymentForAnOrderThatRedisForgotIsNotTurnedAway(t *testing.T) {
	f, _ := newStored(t, sale.Spec{Stock: 1, Hold: time.Hour})
	rollBack := f.remember("*")
	order := f.buy("u", 1, "")
	rollBack()
	f.must(f.Confirm(f.ctx, order.ID))
	f.audited(0, 0, 1)
}

func TestPaidOrderIsNotRefusedAsExpiredByARedisThatMissedThePayment(t *testing.T) {
	f, _ := newStored(t, sale.Spec{Stock: 1, Hold: time.Hour})
	order := f.buy("u", 1, "")
	f.age(time.Hour)
	rival := f.buy("v", 1, "")
	rollBack := f.remember("*")
	f.must(f.Cancel(f.ctx, rival.ID))
	f.must(f.Confirm(f.ctx, order.ID))
	rollBack()
	f.must(f.Confirm(f.ctx, order.ID))
	rollBack()
	other := f.through(f.redis)
	f.must(other.RefundPart(f.ctx, order.ID, sale.Refund{Quantity: 1}))
	f.balances(1, 0, 0)
}

func TestSettingsThatTheHomeLostDoNotLiveOnInOtherSegments(t *testing.T) {
	t.Parallel()
	database := testserver.SharedPostgres(t).NewDatabase(t)
	f := storedOn(t, testserver.Redis(t).Client(), database, sale.Spec{Stock: 2, Segments: 2})
	rollBack := f.remember("*phone:0:*")
	cutOff, proxy := f.throughSQLProxy(database, sale.Patience(0))
	proxy.Refuse()
	require.ErrorIs(t, cutOff.End(f.ctx, "phone"), sale.ErrUnavailable)
	f.refuse(buyerIn(1), 1, sale.ErrEnded)
	rollBack()
	require.Equal(t, sale.Open, f.status().Phase)
	f.buy(buyerIn(1), 1, "")
}

// The purchase after the loss fits the total, so the tables' constraint cannot be what notices it.
func TestLostDebitIsNotSoldTwice(t *testing.T) {
	f, _ := newStored(t, sale.Spec{Stock: 4, Segments: 2})
	rollBack := f.remember("*phone:0:*")
	f.buy(buyerIn(1), 3, "") // one of them from the home
	rollBack()
	f.buy(buyerIn(0), 1, "")
	f.audited(0, 0, 4)
	f.refuse(buyerIn(0), 1, sale.ErrSoldOut)
}

func TestLostKeyOrSegmentIsLoadedAgain(t *testing.T) {
	f, _ := newStored(t, sale.Spec{Stock: 20, PerBuyer: 1, Segments: 2})
	trusting := f.through(f.redis, sale.TrustRedis())
	for i, lost := range []string{"0:orders", "0:state", "0:*", "0:marks", "0:buyers"} {
		f.must(trusting.Refund(f.ctx, trusting.buy(buyerIn(1), 1, "").ID)) // unstored, in the segment that survives
		require.NoError(t, f.redis.Del(f.ctx, f.redis.Keys(f.ctx, "*phone:"+lost).Val()...).Err())
		require.EqualValues(t, i+1, f.status().Orders)
	}
	f.buy(buyerIn(1), 1, "")
	require.NoError(t, f.redis.Del(f.ctx, f.redis.Keys(f.ctx, "*phone:1:*").Val()...).Err())
	f.refuse(buyerIn(1), 1, sale.ErrLimit)
	f.audited(19, 0, 1)
}

// Two servers have the same past, and each has a process, as on the two sides of a partition.
func TestTwoPrimariesSellTheStockOnce(t *testing.T) {
	t.Parallel()
	group := testserver.Replicated(t, 1)
	f := storedOn(t, group.Primary.Client(), testserver.SQLite(t), sale.Spec{Stock: 50})
	f.buyMany(10)
	group.Settle()
	group.Promote(group.Replicas[0])
	sides, won := []*fixture{f, f.through(group.Replicas[0].Client())}, make([]int64, 2)
	together(2, func(i int) { won[i] = sides[i].winners(fmt.Sprint("side", i, "-"), 60) })
	require.LessOrEqual(t, won[0]+won[1], int64(40))
	require.EqualValues(t, 10+won[0]+won[1], f.count("SELECT count(*) FROM holdfast_orders"))
}
