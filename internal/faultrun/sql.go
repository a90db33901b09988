package faultrun

import (
	"math/rand/v2"
	"strings"

	"github.com/holdfast-lock/holdfast/internal/faultproxy"
	"github.com/holdfast-lock/holdfast/internal/testserver"
)

func init() {
	register(Topology{Name: "postgres", Start: func(t testserver.TB) Deployment { return newSQLServer(t, testserver.Postgres(t)) }})
	register(Topology{Name: "mariadb", Start: func(t testserver.TB) Deployment { return newSQLServer(t, testserver.MariaDB(t)) }})
	register(Topology{Name: "sqlite", Start: func(t testserver.TB) Deployment { return sqliteFile(testserver.SQLite(t)) }})
}

// sqlServer is one database server, behind a proxy.
type sqlServer struct {
	url    string
	server *testserver.SQLServer
	proxy  *faultproxy.Proxy
}

func newSQLServer(t testserver.TB, server *testserver.SQLServer) sqlServer {
	proxy := faultproxy.Start(t, server.Addr)
	return sqlServer{strings.Replace(server.NewDatabase(t), server.Addr, proxy.Addr, 1), server, proxy}
}

func (s sqlServer) URL() string { return s.url }

func (s sqlServer) Faults() []Fault {
	link := func(name string, strike func()) Fault {
		return Fault{Name: name, Strike: func(*rand.Rand) func() {
			strike()
			return s.proxy.Heal
		}}
	}
	return []Fault{
		crash("kill-server", func() []*testserver.Process { return []*testserver.Process{s.server.Process} }),
		link("stall-network", s.proxy.Freeze),
		link("cut-network", s.proxy.Refuse),
	}
}

// sqliteFile has no server, so only its clients suffer.
type sqliteFile string

func (f sqliteFile) URL() string   { return string(f) }
func (sqliteFile) Faults() []Fault { return nil }
