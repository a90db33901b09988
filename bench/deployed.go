package main

import (
	"strings"
	"time"

	"github.com/holdfast-lock/holdfast/integration/faultproxy"
	"github.com/holdfast-lock/holdfast/integration/testserver"
)

// These suites slow the servers as a real deployment does: by a network, or by a standby
// that each commit waits for. What waits for something else then shows, where on loopback
// only the work of the two cores does.

var deployedLoads = []lockLoad{
	{name: "1 goroutine", clients: 1, goroutines: 1},
	{name: "4 goroutines", clients: 1, goroutines: 4},
	{name: "64 goroutines", clients: 1, goroutines: 64},
	{name: "32 clients", clients: 32, goroutines: 1},
}

// distant returns an address that leads to addr, with 1 ms of round trip.
func (s *session) distant(addr string) string {
	proxy := faultproxy.Start(s, addr)
	proxy.SetLatency(time.Millisecond)
	return proxy.Addr
}

func (s *session) compareDeployed(store string, libraries ...library) {
	for _, load := range deployedLoads {
		load.name, load.fresh = store+", "+load.name, true
		s.compareLocks(load, libraries...)
	}
}

func (s *session) compareDeployedSQL(store, url string) {
	s.compareDeployed(store, s.holdfastOnSQL("holdfast", url), s.leaseRow(url))
}

func (s *session) distantStores() {
	urlOf := func(server *testserver.SQLServer) string {
		return strings.Replace(server.NewDatabase(s), server.Addr, s.distant(server.Addr), 1)
	}
	s.compareDeployedSQL("PostgreSQL", urlOf(testserver.Postgres(s, "max_connections=400"))+preparing)
	s.compareDeployedSQL("MariaDB", urlOf(testserver.MariaDB(s, "--max-connections=400")))
	s.compareDeployedSQL("MySQL", urlOf(testserver.MySQL(s, "--max-connections=400")))
	s.compareDeployed("etcd", s.etcdLibraries(s.distant(testserver.EtcdCluster(s, 1)[0].Addr), false)...)
	s.compareDeployed("ZooKeeper", s.zooKeeperLibraries(s.distant(s.zooKeeper()))...)
}

// slowCommits adds 2 ms to each flush of the log. Commits that arrive meanwhile share it.
func (s *session) slowCommits() {
	postgres := testserver.Postgres(s, "max_connections=400", "commit_delay=2000", "commit_siblings=0")
	s.compareDeployedSQL("PostgreSQL", postgres.NewDatabase(s)+preparing)
	s.compareDeployedSQL("MySQL", testserver.MySQL(s, "--max-connections=400", "--binlog-group-commit-sync-delay=2000").NewDatabase(s))
}
