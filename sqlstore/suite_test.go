package sqlstore_test

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/holdfast-lock/holdfast/internal/sqlurl"
	"github.com/holdfast-lock/holdfast/internal/testserver"
	"github.com/holdfast-lock/holdfast/sqlstore"
	"github.com/holdfast-lock/holdfast/store/storetest"
)

// The suites run one after another, since each loads the machine.
func TestSuiteOnPostgres(t *testing.T) { runSuite(t, testserver.SharedPostgres(t).NewDatabase(t)) }
func TestSuiteOnMariaDB(t *testing.T)  { runSuite(t, testserver.SharedMariaDB(t).NewDatabase(t)) }
func TestSuiteOnSQLite(t *testing.T)   { runSuite(t, testserver.SQLite(t)) }

func runSuite(t *testing.T, url string) {
	direct := testserver.OpenSQL(t, url)
	storetest.Run(t, storetest.Harness{
		Connect: func(t *testing.T) storetest.Conn {
			if isSQLite(url) {
				return freezableFile(t, url)
			}
			proxy, url := proxied(t, url)
			return storetest.Conn{Store: sqlstore.New(testserver.OpenSQL(t, url)), Freeze: proxy.Freeze, Heal: proxy.Heal}
		},
		Leftovers: func(t *testing.T, marker string) []string {
			return slices.DeleteFunc(namesIn(t, direct), func(name string) bool { return !strings.Contains(name, marker) })
		},
	})
}

func freezableFile(t *testing.T, url string) storetest.Conn {
	connector, err := sqlurl.Connector(url)
	if err != nil {
		t.Fatal(err)
	}
	f := &freezer{Connector: connector}
	db := sql.OpenDB(f)
	t.Cleanup(func() { _ = db.Close() })
	return storetest.Conn{Store: sqlstore.New(db), Freeze: f.freeze, Heal: f.heal}
}

// freezer holds back statements as a network would, whatever their contexts.
type freezer struct {
	driver.Connector
	mu     sync.Mutex
	thawed chan struct{}
}

func (f *freezer) freeze() {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.thawed == nil {
		f.thawed = make(chan struct{})
	}
}

func (f *freezer) heal() {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.thawed != nil {
		close(f.thawed)
		f.thawed = nil
	}
}

func (f *freezer) Connect(ctx context.Context) (driver.Conn, error) {
	conn, err := f.Connector.Connect(ctx)
	return frozenConn{conn, f}, err
}

// frozenConn has none of the optional interfaces, so all statements pass Prepare.
type frozenConn struct {
	driver.Conn
	*freezer
}

func (c frozenConn) Prepare(query string) (driver.Stmt, error) {
	c.mu.Lock()
	thawed := c.thawed
	c.mu.Unlock()
	if thawed != nil {
		<-thawed
	}
	return c.Conn.Prepare(query)
}
