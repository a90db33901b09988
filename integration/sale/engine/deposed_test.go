package engine_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-lock/holdfast/integration/testserver"
	"github.com/holdfast-lock/holdfast/sale"
)

// soldOutOnTwoPrimaries returns the shop of a primary that still answers although its replica
// has been promoted, the shop of that replica, and the order that has the only unit.
func soldOutOnTwoPrimaries(t *testing.T, database string) (deposed, promoted *fixture, first sale.Order) {
	network := testserver.NewNetwork(t)
	group := network.Replicated(1)
	deposed = storedOn(t, group.Primary.Client(), database, sale.Spec{Stock: 1})
	first = deposed.buy("first", 1, "")
	group.Settle()
	replica := group.Replicas[0]
	network.Sever(testserver.Drop, []testserver.Machine{group.Primary}, []testserver.Machine{replica})
	group.Promote(replica)
	return deposed, deposed.through(replica.Client()), first
}

func TestDeposedPrimaryDoesNotRefuseTheRepeatOfAWinner(t *testing.T) {
	t.Parallel()
	for name, beforehand := range map[string]func(promoted *fixture){
		"the new primary has the sale": func(*fixture) {},
		"the new primary loads it":     func(promoted *fixture) { require.NoError(promoted.t, promoted.redis.FlushAll(promoted.ctx).Err()) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			deposed, promoted, first := soldOutOnTwoPrimaries(t, testserver.SharedPostgres(t).NewDatabase(t))
			beforehand(promoted)
			deposed.refuse("other", 1, sale.ErrSoldOut) // which leaves it a fresh lease
			promoted.must(promoted.Refund(promoted.ctx, first.ID))
			won := promoted.buy("winner", 1, "k")
			require.Equal(t, won.ID, deposed.buy("winner", 1, "k").ID)
		})
	}
}

func TestDeposedPrimaryThatCannotAskTheDatabaseRefusesNobody(t *testing.T) {
	t.Parallel()
	database := testserver.SharedPostgres(t).NewDatabase(t)
	deposed, promoted, first := soldOutOnTwoPrimaries(t, database)
	cutOff, proxy := deposed.throughSQLProxy(database, sale.Patience(0))
	bare := deposed.withDatabase("").through(deposed.redis, sale.Patience(0))
	cutOff.refuse("other", 1, sale.ErrSoldOut)
	proxy.Refuse()
	promoted.must(promoted.Refund(promoted.ctx, first.ID))
	promoted.buy("winner", 1, "k")
	for _, shop := range []*fixture{cutOff, bare} {
		_, err := shop.try("winner", 1, "k")
		require.ErrorIs(t, err, sale.ErrUnavailable)
	}
}

// The old primary may yet refuse the buyer's retry, and the order would be one that nobody knows of.
func TestPromotedReplicaMakesNoOrderBeforeItIsChecked(t *testing.T) {
	t.Parallel()
	group, database := testserver.Replicated(t, 1), testserver.SharedPostgres(t).NewDatabase(t)
	f := storedOn(t, group.Primary.Client(), database, sale.Spec{Stock: 1})
	group.Settle()
	replica := group.Replicas[0]
	group.Promote(replica)
	promoted := f.through(replica.Client())
	cutOff, proxy := promoted.throughSQLProxy(database, sale.Patience(0))
	proxy.Refuse()
	cutOff.refuse("unsure", 1, sale.ErrUnavailable)
	promoted.audited(1, 0, 0)
}

func TestShopsThatRaceToRecoverASaleLogNoFailure(t *testing.T) {
	f, server := newStored(t, sale.Spec{Stock: 100})
	var log logText
	shops := make([]*fixture, 8)
	for i := range shops {
		shops[i] = f.through(server.Client(), log.option())
		shops[i].buy(fmt.Sprint("early", i), 1, "")
	}
	require.NoError(t, f.redis.FlushAll(f.ctx).Err())
	together(len(shops), func(i int) { shops[i].winners(fmt.Sprint("late", i), 1) })
	f.audited(84, 0, 16)
	require.NotContains(t, log.String(), "failed")
	require.Equal(t, 1, strings.Count(log.String(), "loading the sale into Redis"), log.String())
}
