package sqlstore_test

import (
	"context"
	"crypto/rand"
	"database/sql"
	"fmt"
	"log/slog"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/holdfast-lock/holdfast"
	"github.com/holdfast-lock/holdfast/integration/faultproxy"
	"github.com/holdfast-lock/holdfast/integration/testserver"
	"github.com/holdfast-lock/holdfast/internal/sql/sqldialect"
	"github.com/holdfast-lock/holdfast/sqlstore"
	"github.com/holdfast-lock/holdfast/store"
	"github.com/holdfast-lock/holdfast/store/storetest"
)

func TestMain(m *testing.M) { testserver.Main(m, func() error { return goleak.Find() }) }

var quiet = slog.New(slog.DiscardHandler)

func isSQLite(rawURL string) bool { return strings.HasPrefix(rawURL, "sqlite:") }

// eachServer is EachSQL for tests that need a network.
func eachServer(t *testing.T, test func(t *testing.T, url string)) {
	eachOf(t, servers{"postgres": testserver.SharedPostgres, "mariadb": testserver.SharedMariaDB, "mysql": testserver.SharedMySQL}, test)
}

type servers map[string]func(testserver.TB) *testserver.SQLServer

func eachOf(t *testing.T, all servers, test func(t *testing.T, url string)) {
	t.Parallel()
	for name, server := range all {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, server(t).NewDatabase(t))
		})
	}
}

func eachDatabase(t *testing.T, test func(t *testing.T, url string)) {
	t.Parallel()
	testserver.EachSQL(t, test)
}

// proxied returns a proxy for the server of rawURL, and the URL through it.
func proxied(t *testing.T, rawURL string) (*faultproxy.Proxy, string) {
	u, err := url.Parse(rawURL)
	require.NoError(t, err)
	proxy := faultproxy.Start(t, u.Host)
	if u.Host = proxy.Addr; u.Scheme == "mysql" {
		u.RawQuery = "ssl-mode=DISABLED" // so that traps can read the statements
	}
	return proxy, u.String()
}

// process returns a client with a pool of its own.
func process(t *testing.T, url string, options ...holdfast.Option) *holdfast.Client {
	return processOn(t, testserver.OpenSQL(t, url), options...)
}

func processOn(t *testing.T, db *sql.DB, options ...holdfast.Option) *holdfast.Client {
	locks := holdfast.New(sqlstore.New(db), append(options, holdfast.Logger(quiet))...)
	t.Cleanup(func() { _ = locks.Close() }) // the server may be down
	return locks
}

// bare returns a store with no client over it, whose table exists.
func bare(t *testing.T, url string) store.Store { return bareOn(t, testserver.OpenSQL(t, url)) }

// attached returns a store that has done no I/O.
func attached(t *testing.T, db *sql.DB, options ...sqlstore.Option) store.Store {
	s := sqlstore.New(db, options...)
	s.Attach(storetest.Hooks())
	t.Cleanup(func() { require.NoError(t, s.Close()) })
	return s
}

func bareOn(t *testing.T, db *sql.DB) store.Store {
	s := attached(t, db)
	_, err := s.Renew(t.Context(), newClaim("x", 1, false), time.Second, 0)
	require.ErrorIs(t, err, store.ErrLost)
	return s
}

func newClaim(name string, limit int, queue bool) *store.Claim {
	id := make([]byte, store.IDLength/2)
	_, _ = rand.Read(id)
	return &store.Claim{
		Name: name, ID: fmt.Sprintf("%x", id), Queue: queue, Wake: func() {},
		Terms: store.Terms{Limit: limit, TTL: 5 * time.Minute},
	}
}

func acquire(t *testing.T, s store.Store, c *store.Claim) store.State {
	t.Helper()
	state, err := s.Acquire(t.Context(), c)
	require.NoError(t, err)
	return state
}

func exec(t *testing.T, db sqldialect.Querier, statement string) {
	t.Helper()
	_, err := db.ExecContext(t.Context(), statement)
	require.NoError(t, err)
}

func namesIn(t *testing.T, db *sql.DB) (names []string) {
	err := sqldialect.Each(context.Background(), db, "SELECT name FROM holdfast_locks", nil, func(rows *sql.Rows) error {
		names = append(names, "")
		return rows.Scan(&names[len(names)-1])
	})
	require.NoError(t, err)
	return names
}

func await(t *testing.T, what string, condition func() bool) {
	t.Helper()
	testserver.Await(t, what, func() error {
		if !condition() {
			return context.DeadlineExceeded
		}
		return nil
	})
}
