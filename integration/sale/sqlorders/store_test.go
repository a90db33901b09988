package sqlorders_test

import (
	"context"
	"database/sql"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-lock/holdfast/integration/testserver"
	"github.com/holdfast-lock/holdfast/internal/sql/sqldialect"
	"github.com/holdfast-lock/holdfast/sale"
	"github.com/holdfast-lock/holdfast/sale/sqlorders"
)

func TestMain(m *testing.M) { testserver.Main(m) }

// phone is a sale id that every layer has to escape.
const phone = `手机 "a'\?%`

type fixture struct {
	*sqlorders.Store
	t     *testing.T
	ctx   context.Context
	db    *sql.DB
	redis *redis.Client
	shop  *sale.Shop
}

func newFixture(t *testing.T, url string, spec sale.Spec) *fixture {
	f := &fixture{t: t, ctx: t.Context(), db: testserver.OpenSQL(t, url), redis: testserver.Redis(t).Client()}
	f.Store, f.shop = sqlorders.New(f.db), f.newShop()
	f.shop.Guard(f.Store)
	spec.ID = phone
	require.NoError(t, f.shop.Create(f.ctx, spec))
	return f
}

// newShop returns a shop as another process would have it.
func (f *fixture) newShop(options ...sale.Option) *sale.Shop {
	shop := sale.New(f.redis, append([]sale.Option{sale.Logger(slog.New(slog.DiscardHandler)), sale.Patience(time.Minute)}, options...)...)
	f.t.Cleanup(func() { _ = shop.Close() })
	return shop
}

func eachSQL(t *testing.T, spec sale.Spec, test func(*testing.T, *fixture)) {
	t.Parallel()
	testserver.EachSQL(t, func(t *testing.T, url string) { test(t, newFixture(t, url, spec)) })
}

func (f *fixture) work() (stop func()) {
	ctx, cancel := context.WithCancel(f.ctx)
	done := make(chan error, 1)
	go func() { done <- f.Work(ctx, f.shop, 3) }()
	stop = sync.OnceFunc(func() {
		cancel()
		require.NoError(f.t, <-done)
	})
	f.t.Cleanup(stop)
	return stop
}

func (f *fixture) must(order sale.Order, err error) sale.Order {
	f.t.Helper()
	require.NoError(f.t, err)
	return order
}

func (f *fixture) buy(buyer, meta string) sale.Order {
	f.t.Helper()
	return f.must(f.shop.Buy(f.ctx, sale.Request{Sale: phone, Buyer: buyer, Quantity: 1, Key: "k", Meta: meta}))
}

func (f *fixture) exec(statement string) {
	f.t.Helper()
	_, err := f.db.ExecContext(f.ctx, statement)
	require.NoError(f.t, err)
}

func (f *fixture) audit(wait time.Duration) sqlorders.Audit {
	f.t.Helper()
	audit, err := f.Audit(f.ctx, f.shop, phone, wait)
	require.NoError(f.t, err)
	return audit
}

func (f *fixture) requireClean(held, sold, orders int64) {
	f.t.Helper()
	audit := f.audit(time.Minute)
	require.Empty(f.t, audit.Faults)
	require.NoError(f.t, sqlorders.AwaitStored(f.ctx, f.shop))
	require.Equal(f.t, []int64{held, sold, orders}, []int64{audit.Held, audit.Sold, audit.Orders})
}

func TestEveryChangeIsStoredOnceAndSurvivesTheLossOfRedis(t *testing.T) {
	opens := time.Date(2001, 10, 28, 1, 30, 0, 123e6, time.UTC)
	spec := sale.Spec{Stock: 500, PerBuyer: 1, Segments: 3, Hold: time.Hour, Opens: opens, Closes: opens.AddDate(7000, 0, 0)}
	eachSQL(t, spec, func(t *testing.T, f *fixture) {
		stop := f.work()
		require.NoError(t, f.shop.Restock(f.ctx, phone, 200, "lorry"))
		var orders []sale.Order
		for _, text := range []string{"u", "U", "u ", "NULL", `'); --`, `{"a",\}`, "😀?", strings.Repeat("é", 128)} {
			orders = append(orders, f.buy(text, text+"\n\t"))
		}
		var crowd sync.WaitGroup
		for i := range 600 {
			crowd.Go(func() {
				_, err := f.shop.Buy(f.ctx, sale.Request{Sale: phone, Buyer: fmt.Sprint(i), Quantity: 1})
				assert.NoError(t, err)
			})
		}
		crowd.Wait()
		f.requireClean(608, 0, 608)
		f.must(f.shop.Confirm(f.ctx, orders[0].ID))
		f.must(f.shop.Confirm(f.ctx, orders[1].ID))
		f.must(f.shop.Refund(f.ctx, orders[1].ID))
		f.must(f.shop.Cancel(f.ctx, orders[2].ID))
		f.must(f.shop.ExtendHold(f.ctx, orders[3].ID, 2*time.Hour))
		require.NoError(t, f.shop.Resend(f.ctx, phone, sqlorders.Group))
		f.requireClean(605, 1, 608)
		stop()

		before, err := f.shop.Ledger(f.ctx, phone)
		require.NoError(t, err)
		require.NoError(t, f.redis.FlushAll(f.ctx).Err())
		rebuilt, err := f.Rebuild(f.ctx, f.shop, phone, "")
		require.NoError(t, err)
		require.Equal(t, before.Status.Info, rebuilt.Info)
		require.Equal(t, sale.Open, rebuilt.Phase)
		after, err := f.shop.Ledger(f.ctx, phone)
		require.NoError(t, err)
		require.Equal(t, before.Orders, after.Orders)
		require.True(t, f.buy("u", "u\n\t").Replayed)
		f.work()
		f.requireClean(605, 1, 608)
	})
}

func TestOrderThatTheDatabaseRefusesIsParkedAndReplayed(t *testing.T) {
	eachSQL(t, sale.Spec{Stock: 20}, func(t *testing.T, f *fixture) {
		require.NoError(t, f.Prepare(f.ctx))
		f.exec("CREATE UNIQUE INDEX one_each ON holdfast_orders (buyer)")
		for i := range 10 {
			f.buy(fmt.Sprint(i), "")
		}
		poison := f.must(f.shop.Buy(f.ctx, sale.Request{Sale: phone, Buyer: "3", Quantity: 1}))
		f.buy("after", "")
		require.NoError(t, f.redis.Del(f.ctx, f.redis.Keys(f.ctx, "*:orders").Val()...).Err())
		require.Equal(t, poison, f.must(f.shop.Order(f.ctx, poison.ID)), "the database has it all the same")
		audit := f.audit(0)
		require.Equal(t, "the order "+poison.ID+" is not in SQL", audit.Faults[0])
		require.Equal(t, []string{"1 events are parked"}, audit.Notes)

		dialect, err := sqldialect.Detect(f.ctx, f.db)
		require.NoError(t, err)
		f.exec("DROP INDEX one_each" + dialect.Pick("", " ON holdfast_orders", ""))
		_, err = f.shop.ReplayParked(f.ctx, phone)
		require.NoError(t, err)
		f.requireClean(0, 12, 12)
	})
}

func TestAuditFindsAndRepairRefillsLostRows(t *testing.T) {
	eachSQL(t, sale.Spec{Stock: 4}, func(t *testing.T, f *fixture) {
		for _, buyer := range []string{"a", "b", "c", "d"} {
			f.buy(buyer, "")
		}
		f.requireClean(0, 4, 4)

		f.exec("DELETE FROM holdfast_orders WHERE buyer = 'a'")
		require.Contains(t, f.audit(0).Faults[0], "is not in SQL")
		require.NoError(t, f.Repair(f.ctx, f.shop, phone))
		f.requireClean(0, 4, 4)

		f.exec("UPDATE holdfast_orders SET state = 'refunded' WHERE buyer = 'b'")
		f.exec("UPDATE holdfast_orders SET buyer = 'x' WHERE buyer = 'c'")
		f.exec("UPDATE holdfast_sales SET total = 5")
		status := f.audit(0).Redis
		f.exec("INSERT INTO holdfast_orders SELECT '" + status.OrderIDPrefix() + "0.x', sale, buyer, 2, state, meta, " +
			"created_at, updated_at, expires_at, items, refunded, refunds FROM holdfast_orders WHERE buyer = 'd'")
		faults := strings.Join(f.audit(0).Faults, "\n")
		for _, fault := range []string{"1 refunded in SQL", "another sale, buyer, meta or expiry", "4 in Redis and 5 in SQL", "is not in Redis", "the sale's row"} {
			require.Contains(t, faults, fault)
		}
	})
}

func TestTablesOfALaterReleaseAreRefused(t *testing.T) {
	t.Parallel()
	f := newFixture(t, testserver.SQLite(t), sale.Spec{})
	require.NoError(t, f.Prepare(f.ctx))
	f.exec("UPDATE holdfast_schema SET version = 3")
	require.ErrorContains(t, sqlorders.New(f.db).Prepare(f.ctx), "version 3")
}

func TestSellsBehindPgBouncer(t *testing.T) {
	t.Parallel()
	f := newFixture(t, testserver.PgBouncer(t, testserver.SharedPostgres(t)).NewDatabase(t), sale.Spec{Stock: 50})
	f.work()
	for i := range 50 {
		f.buy(fmt.Sprint(i), "")
	}
	f.requireClean(0, 50, 50)
}

func TestTablesRefuseMoreThanTheStockWhateverRedisSays(t *testing.T) {
	eachSQL(t, sale.Spec{Stock: 1}, func(t *testing.T, f *fixture) {
		f.buy("first", "")
		_, err := f.db.Exec("UPDATE holdfast_sales SET taken = total + 1")
		require.ErrorContains(t, err, "holdfast_never_oversold")
		require.NoError(t, f.redis.HSet(f.ctx, f.redis.Keys(f.ctx, "*:state").Val()[0], "available", 1).Err())
		_, err = f.shop.Buy(f.ctx, sale.Request{Sale: phone, Buyer: "second", Quantity: 1})
		require.ErrorIs(t, err, sale.ErrSoldOut)
		f.requireClean(0, 1, 1)
	})
}

func TestBrokenTableIsAnOutageNotPoison(t *testing.T) {
	eachSQL(t, sale.Spec{Stock: 1}, func(t *testing.T, f *fixture) {
		f.exec("ALTER TABLE holdfast_orders RENAME COLUMN meta TO elsewhere")
		hasty := f.newShop(sale.Patience(0))
		hasty.Guard(f.Store)
		_, err := hasty.Buy(f.ctx, sale.Request{Sale: phone, Buyer: "u", Quantity: 1, Key: "k"})
		require.ErrorAs(t, err, new(*sale.UncertainError))
		f.exec("ALTER TABLE holdfast_orders RENAME COLUMN elsewhere TO meta")
		require.True(t, f.buy("u", "").Replayed)
		f.requireClean(0, 1, 1)
	})
}

// As after the promotion of a standby that was behind.
func TestDatabaseThatHasGoneBackIsRefilledFromRedis(t *testing.T) {
	eachSQL(t, sale.Spec{Stock: 3}, func(t *testing.T, f *fixture) {
		f.buy("a", "")
		var index int64
		var mark string
		require.NoError(t, f.db.QueryRow("SELECT log_index, mark FROM holdfast_logs").Scan(&index, &mark))
		f.buy("b", "")
		f.exec(fmt.Sprintf("UPDATE holdfast_logs SET log_index = %d, mark = '%s'", index, mark))
		f.exec("DELETE FROM holdfast_orders WHERE buyer = 'b'")
		f.exec("UPDATE holdfast_sales SET taken = 1")
		f.buy("c", "")
		f.requireClean(0, 3, 3)
	})
}

func TestSaleWhoseRowsAndKeysAreBothLostIsHalted(t *testing.T) {
	t.Parallel()
	f := newFixture(t, testserver.SQLite(t), sale.Spec{Stock: 1})
	f.buy("a", "")
	f.exec("DELETE FROM holdfast_orders")
	require.NoError(t, f.redis.FlushAll(f.ctx).Err())
	_, err := f.shop.Buy(f.ctx, sale.Request{Sale: phone, Buyer: "b", Quantity: 1})
	require.ErrorIs(t, err, sale.ErrHalted)
}

func TestRebuildBringsADeletedSaleBackAndPurgeGivesItUp(t *testing.T) {
	eachSQL(t, sale.Spec{Stock: 2}, func(t *testing.T, f *fixture) {
		order := f.buy("u", "")
		require.NoError(t, f.shop.Delete(f.ctx, phone))
		rebuilt, err := f.Rebuild(f.ctx, f.shop, phone, "")
		require.NoError(t, err)
		require.Equal(t, []any{sale.Paused, int64(1)}, []any{rebuilt.Phase, rebuilt.Sold})

		require.NoError(t, f.Purge(f.ctx, phone))
		require.NoError(t, f.shop.Create(f.ctx, sale.Spec{ID: phone, Stock: 5}))
		_, err = f.shop.Order(f.ctx, order.ID)
		require.ErrorIs(t, err, sale.ErrUnknownOrder)
		f.requireClean(0, 0, 0)
	})
}

func TestPrefixesThatShareADatabaseLeaveEachOthersSalesAlone(t *testing.T) {
	t.Parallel()
	f := newFixture(t, testserver.SQLite(t), sale.Spec{Stock: 1})
	other := f.newShop(sale.Prefix("other:"))
	other.Guard(f.Store)
	ids, err := other.Sales(f.ctx)
	require.NoError(t, err)
	require.Empty(t, ids)
	require.ErrorContains(t, other.Create(f.ctx, sale.Spec{ID: phone, Stock: 1}), `under the Redis prefix "sale:"`)
}

func TestSellsOnAMySQLThatLogsStatements(t *testing.T) {
	t.Parallel()
	server := testserver.MariaDB(t, "--log-bin", "--binlog-format=STATEMENT", "--server-id=1")
	f := newFixture(t, server.NewDatabase(t), sale.Spec{Stock: 2, Segments: 2})
	f.buy("u", "")
	require.NoError(t, f.redis.FlushAll(f.ctx).Err())
	f.requireClean(0, 1, 1)
	events, _, err := f.shop.Events(f.ctx, "", 0)
	require.NoError(t, err)
	require.Len(t, events, 2)
}

func TestWrongDatabaseIsNotGivenTheSaleUnlessItIsRepaired(t *testing.T) {
	t.Parallel()
	f := newFixture(t, testserver.SQLite(t), sale.Spec{Stock: 2})
	f.buy("u", "")
	f.db, f.shop = testserver.OpenSQL(t, testserver.SQLite(t)), f.newShop(sale.Patience(0))
	f.Store = sqlorders.New(f.db)
	f.shop.Guard(f.Store)
	require.ErrorContains(t, f.shop.Pause(f.ctx, phone), "this one has never had it")
	require.Contains(t, f.audit(0).Faults[0], "is not in SQL")
	f.shop = f.newShop()
	require.NoError(t, f.Repair(f.ctx, f.shop, phone))
	f.requireClean(0, 1, 1)
}

func TestOnlyWhatIsCommittedCountsAsStored(t *testing.T) {
	t.Parallel()
	f := newFixture(t, testserver.SharedMariaDB(t).NewDatabase(t)+"?tx_isolation=%27READ-UNCOMMITTED%27", sale.Spec{Stock: 5, Hold: time.Hour})
	f.work()
	f.buy("ada", "")
	f.requireClean(1, 0, 1)
	tx, err := f.db.Begin()
	require.NoError(t, err)
	defer func() { _ = tx.Rollback() }()
	_, err = tx.Exec("DELETE FROM holdfast_orders")
	require.NoError(t, err)
	require.Empty(t, f.audit(time.Second).Faults)
}
