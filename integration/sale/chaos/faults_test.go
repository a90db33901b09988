package chaos

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-lock/holdfast/integration/testserver"
	"github.com/holdfast-lock/holdfast/sale"
	"github.com/holdfast-lock/holdfast/sale/sqlorders"
)

var rounds = flag.Int("rounds", 1, "how often each fault of Redis and the network strikes")

func TestEveryYesOutlivesTheFaultsOfRedis(t *testing.T) {
	t.Parallel()
	for name, newDatabase := range map[string]func(*testing.T) string{
		"PostgreSQL": func(t *testing.T) string { return testserver.Postgres(t).NewDatabase(t) },
		"MariaDB":    func(t *testing.T) string { return testserver.MariaDB(t).NewDatabase(t) },
		"SQLite":     func(t *testing.T) string { return testserver.SQLite(t) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newSite(t, newDatabase(t))
			stop := s.trade()
			faults := []func(){s.restartFromOldSnapshot, s.restartEmpty, s.hangReplica, s.cutOffShop, s.promoteDuringPartition}
			for range *rounds {
				for _, fault := range faults {
					s.awaitPayments()
					fault()
				}
				rand.Shuffle(len(faults), func(i, j int) { faults[i], faults[j] = faults[j], faults[i] })
			}
			s.awaitPayments()
			stop()
			s.sellOut()
			s.verify()
		})
	}
}

// site is several shops, each on a host of its own, with one Sentinel group and one database.
type site struct {
	t        *testing.T
	ctx      context.Context
	giveUp   context.CancelFunc // ends ctx
	network  *testserver.Network
	group    *testserver.RedisSentinel
	database string
	hosts    []testserver.Host
	shops    []*sale.Shop // the last has no database, and waits for the workers of the others
	answers  answers

	payments, retries atomic.Int64
}

func newSite(t *testing.T, database string) *site {
	const shops = 4
	network := testserver.NewNetwork(t)
	s := &site{t: t, network: network, group: network.Sentinel(1), database: database}
	ctx, cancel := context.WithTimeout(t.Context(), time.Duration(*rounds)*3*time.Minute)
	var workers sync.WaitGroup
	t.Cleanup(func() { cancel(); workers.Wait() })
	s.ctx, s.giveUp = ctx, cancel
	errorLog := slog.New(slog.NewTextHandler(t.Output(), &slog.HandlerOptions{Level: slog.LevelError}))
	for i := range shops {
		host, options := network.Host(), s.group.Options()
		options.Dialer = host.Dial
		client := redis.NewFailoverClient(options)
		shop := sale.New(client, sale.Logger(errorLog.With("shop", i)))
		t.Cleanup(func() { assert.NoError(t, errors.Join(shop.Close(), client.Close())) })
		if i < shops-1 {
			shop.Guard(sqlorders.New(testserver.OpenSQL(t, database)))
			workers.Go(func() { _ = shop.Work(ctx) }) // which ends only with ctx
		}
		s.hosts, s.shops = append(s.hosts, host), append(s.shops, shop)
	}
	for _, spec := range specs {
		require.NoError(t, s.ask(s.withDatabase(), func(ctx context.Context, shop *sale.Shop) error { return shop.Create(ctx, spec) }))
	}
	s.catchUp()
	return s
}

func (s *site) withDatabase() []*sale.Shop { return s.shops[:len(s.shops)-1] }

// ask repeats a call, on any of the shops, until it has a definite answer. It gives up on
// each attempt soon, as a web client does, so that some are still under way during the next.
func (s *site) ask(shops []*sale.Shop, call func(context.Context, *sale.Shop) error) error {
	for s.ctx.Err() == nil {
		ctx, cancel := context.WithTimeout(s.ctx, 200*time.Millisecond+rand.N(time.Second))
		err := call(ctx, shops[rand.IntN(len(shops))])
		cancel()
		if err == nil || sale.Reason(err) != "unavailable" {
			return err
		}
		s.retries.Add(1)
		s.pause(20 * time.Millisecond)
	}
	return s.ctx.Err()
}

func (s *site) pause(d time.Duration) {
	select {
	case <-time.After(d):
	case <-s.ctx.Done():
	}
}

// catchUp returns once every shop has compared every sale with the database.
func (s *site) catchUp() {
	for _, shop := range s.shops {
		for _, spec := range specs {
			testserver.Await(s.t, "a shop to see the sale", func() error {
				_, err := shop.Orders(s.ctx, spec.ID)
				return err
			})
		}
	}
}

// awaitPayments returns once more holds have been paid, which nobody helps along.
func (s *site) awaitPayments() {
	s.t.Helper()
	goal := s.payments.Load() + 30
	testserver.Await(s.t, "the sales to go on", func() error {
		if missing := goal - s.payments.Load(); missing > 0 {
			return fmt.Errorf("%d payments are missing", missing)
		}
		return nil
	})
}

func (s *site) restartFromOldSnapshot() {
	s.group.Primary.Snapshot()
	s.awaitPayments()
	s.group.Primary.Restart()
	s.group.Settle() // the replica loses the same
}

func (s *site) restartEmpty() {
	s.group.Primary.RestartEmpty()
	s.group.Settle()
}

func (s *site) hangReplica() {
	s.group.Replicas[0].Freeze()
	s.awaitPayments()
	s.group.Replicas[0].Thaw()
}

// cutOffShop holds a shop's requests up until their callers have been answered by other shops.
func (s *site) cutOffShop() {
	s.network.Partition(testserver.Drop, s.hosts[1])
	s.pause(1500 * time.Millisecond)
	s.awaitPayments()
	s.network.Heal()
}

// promoteDuringPartition leaves one shop with the old primary, and all with the database.
func (s *site) promoteDuringPartition() {
	s.network.Partition(testserver.Drop, s.group.Primary, s.hosts[0])
	s.pause(500 * time.Millisecond) // for orders that the replica never hears of
	s.group.FailOver()
	s.pause(2 * time.Second) // not for payments: the two primaries take the sales from each other
	s.network.Heal()
	s.group.Settle()
	s.catchUp()
}
