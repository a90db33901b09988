package main

import (
	"fmt"
	"slices"
)

type suite struct {
	name string
	run  func(*session)
}

func (s suite) String() string { return s.name }

// The first suite is the default, and the last runs only when it is named.
var suites = []suite{
	{"update", (*session).nearUpdates},
	{"update-1ms", (*session).distantUpdates},
	{"update-more", (*session).moreUpdates},
	{"redis", (*session).nearRedis},
	{"redis-1ms", (*session).distantRedis},
	{"redis-kinds", (*session).redisKinds},
	{"redis-cost", (*session).redisCost},
	{"redis-replica", (*session).replicaLoads},
	{"redis-cluster", (*session).clusterLoads},
	{"redlock", (*session).redlockLoads},
	{"postgres", (*session).postgresLoads},
	{"mariadb", (*session).mariaDBLoads},
	{"mysql", (*session).mySQLLoads},
	{"sqlite", (*session).sqliteLoads},
	{"sqlfence", (*session).guardedSQL},
	{"etcd", (*session).etcdLoads},
	{"zookeeper", (*session).zooKeeperLoads},
	{"stores-1ms", (*session).distantStores},
	{"sql-slow-commit", (*session).slowCommits},
	{"sale", (*session).salePurchases},
	{"sale-http", (*session).saleOverHTTP},
	{"sale-sql", (*session).committedPurchases},
	{"sale-many", (*session).manySales},
	{"sale-large", (*session).largeSales},
	{"sale-size", (*session).saleSize},
	{"timings-locks", (*session).timeLockKinds},
	{"patterns", (*session).timePatterns},
	{"timings-guards", (*session).timeGuards},
	{"timings-command", (*session).timeCommand},
	{"timings-sale", (*session).timeSale},
	{"timings-sale-sql", (*session).timeSaleWithSQL},
	{"soak", (*session).soak},
}

func suitesNamed(names []string) (chosen []suite, err error) {
	if len(names) == 0 {
		return suites[:1], nil
	}
	for _, name := range names {
		switch i := slices.IndexFunc(suites, func(s suite) bool { return s.name == name }); {
		case name == "all":
			chosen = append(chosen, suites[:len(suites)-1]...)
		case i < 0:
			return nil, fmt.Errorf("no suite %q; there are %v", name, suites)
		default:
			chosen = append(chosen, suites[i])
		}
	}
	return chosen, nil
}
