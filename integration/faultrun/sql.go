package faultrun

import (
	"math/rand/v2"
	"strings"

	"github.com/holdfast-lock/holdfast/integration/faultproxy"
	"github.com/holdfast-lock/holdfast/integration/testserver"
)

// sqlServer is a database server behind a proxy, whose address stands for the primary.
type sqlServer struct {
	url     string
	primary *testserver.SQLServer
	standby *testserver.SQLServer // nil until a fault needs one
	proxy   *faultproxy.Proxy
}

func newSQLServer(t testserver.TB, primary *testserver.SQLServer) deployment {
	s := &sqlServer{primary: primary, proxy: faultproxy.Start(t, primary.Addr)}
	s.url = strings.Replace(primary.NewDatabase(t), primary.Addr, s.proxy.Addr, 1)
	return s
}

func startPostgres(t testserver.TB) deployment { return newSQLServer(t, testserver.Postgres(t)) }

func startMySQL(t testserver.TB) deployment {
	return newSQLServer(t, testserver.MySQL(t, testserver.GTIDs...))
}

func startMariaDB(t testserver.TB) deployment {
	return newSQLServer(t, testserver.MariaDB(t, testserver.BinaryLog...))
}

func (s *sqlServer) URL() string { return s.url }

func (s *sqlServer) faults() []fault {
	link := func(name string, strike func()) fault {
		return fault{name: name, strike: func(*rand.Rand) func() {
			strike()
			return s.proxy.Heal
		}}
	}
	primary := func() []*testserver.Process { return []*testserver.Process{s.primary.Process} }
	return []fault{
		crash("kill-server", primary), freeze("freeze-server", primary),
		link("stall-network", s.proxy.Freeze), link("cut-network", s.proxy.Refuse),
		link("move-address", func() { s.proxy.Move(s.primary.Addr) }),
		freeze("freeze-standby", func() []*testserver.Process { return []*testserver.Process{s.readyStandby().Process} }),
		{name: "promote-standby", strike: s.promote, failover: true},
	}
}

// readyStandby returns one that has caught up, so that a fault does not include recovery from the last.
func (s *sqlServer) readyStandby() *testserver.SQLServer {
	if s.standby == nil {
		s.standby = s.primary.NewStandby()
	}
	s.primary.AwaitStandby(s.standby)
	return s.standby
}

// promote loses no commit that a client has heard of, as with a synchronous standby.
func (s *sqlServer) promote(*rand.Rand) (heal func()) {
	standby := s.readyStandby()
	s.proxy.Freeze()
	s.primary.AwaitStandby(standby)
	s.proxy.Move(standby.Addr)
	old := s.primary
	s.primary, s.standby = standby, nil
	s.primary.Promote()
	s.proxy.Heal()
	// Clients cannot reach it any more. Killed at once, PostgreSQL might accept one last connection
	// through the frozen proxy, and wait a minute for it before exiting.
	return old.Kill
}

// sqliteFile has no server, so only its clients suffer.
type sqliteFile string

func startSQLite(t testserver.TB) deployment { return sqliteFile(testserver.SQLite(t)) }

func (f sqliteFile) URL() string   { return string(f) }
func (sqliteFile) faults() []fault { return nil }
