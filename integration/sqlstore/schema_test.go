package sqlstore_test

import (
	"context"
	"database/sql"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/holdfast-lock/holdfast"
	"github.com/holdfast-lock/holdfast/fence/sqlfence"
	"github.com/holdfast-lock/holdfast/integration/testserver"
	"github.com/holdfast-lock/holdfast/internal/sql/sqldialect"
	"github.com/holdfast-lock/holdfast/sale/sqlorders"
	"github.com/holdfast-lock/holdfast/sqlschema"
	"github.com/holdfast-lock/holdfast/sqlstore"
	"github.com/holdfast-lock/holdfast/store"
)

// database is a server's database as its administrator sees it.
type database struct {
	*testing.T
	sqldialect.Dialect
	url, name string
	admin     *sql.DB
}

func administer(t *testing.T, url string) database {
	d := database{T: t, Dialect: sqlstore.Postgres, url: url, name: url[strings.LastIndex(url, "/")+1:]}
	if strings.HasPrefix(url, "mysql:") {
		d.Dialect = sqlstore.MySQL
	}
	d.admin = testserver.OpenSQL(t, testserver.AsAdmin(url)+d.Pick("", "?multiStatements=true", ""))
	return d
}

// newUser creates a user who may only connect.
func (d database) newUser(role string) (name, url string) {
	name = role + "_" + d.name
	exec(d.T, d.admin, "CREATE USER "+name+d.Pick(" PASSWORD '", " IDENTIFIED BY '", "")+testserver.SQLPassword+"'")
	if d.Dialect == sqlstore.MySQL {
		exec(d.T, d.admin, "CREATE TABLE IF NOT EXISTS other (n integer); GRANT SELECT ON other TO "+name)
	}
	return name, testserver.AsUser(d.url, name)
}

// newOwner creates a PostgreSQL role with a schema of its own, which comes first on its search_path.
func (d database) newOwner(role string) (name, url string) {
	name, url = d.newUser(role)
	exec(d.T, d.admin, "CREATE SCHEMA AUTHORIZATION "+name)
	return name, url
}

func (d database) runScript(options sqlschema.Options) {
	script, err := sqlschema.Script(d.Dialect, options)
	require.NoError(d, err)
	exec(d.T, d.admin, script)
}

func try(t *testing.T, url string, options ...sqlstore.Option) (store.State, error) {
	return attached(t, testserver.OpenSQL(t, url), options...).Acquire(t.Context(), newClaim("deploy", 1, false))
}

func requireTry(t *testing.T, granted bool, url string, options ...sqlstore.Option) {
	t.Helper()
	state, err := try(t, url, options...)
	require.NoError(t, err)
	require.Equal(t, granted, state.Granted())
}

func guardedWrite(t *testing.T, url string, lease *holdfast.Lease, options ...sqlfence.Option) error {
	return sqlfence.New(testserver.OpenSQL(t, url), options...).Do(lease.Context(), func(*sql.Tx) error { return nil })
}

func TestRolesThatOwnSchemasShareOneSetOfLocks(t *testing.T) {
	t.Parallel()
	d := administer(t, testserver.SharedPostgres(t).NewDatabase(t))
	alice, asAlice := d.newOwner("alice")
	bob, asBob := d.newOwner("bob")
	requireTry(t, true, asAlice)
	_, err := try(t, asBob)
	require.ErrorContains(t, err, "--schema "+alice)
	require.NotErrorIs(t, err, store.ErrUnavailable)

	d.runScript(sqlschema.Options{Schema: alice, Users: []string{bob}})
	for _, url := range []string{asBob, asBob + "?search_path=public", asAlice + "?search_path=nowhere"} {
		requireTry(t, false, url)
	}
	require.NoError(t, process(t, asBob).Do(t.Context(), "x", func(ctx context.Context) error {
		return guardedWrite(t, asBob, holdfast.LeaseFrom(ctx))
	}))
	var schemas string
	require.NoError(t, d.admin.QueryRow("SELECT string_agg(DISTINCT schemaname, ' ') FROM pg_tables WHERE tablename LIKE 'holdfast%'").Scan(&schemas))
	require.Equal(t, alice, schemas)

	_, err = try(t, asBob, sqlstore.Schema(bob))
	require.ErrorContains(t, err, "a second one would not exclude")
	d.runScript(sqlschema.Options{Schema: bob, Users: []string{bob}})
	_, err = try(t, asBob)
	require.ErrorContains(t, err, "drop all but one, or name one")
	requireTry(t, false, asBob, sqlstore.Schema(alice))
	requireTry(t, true, asBob, sqlstore.Schema(bob))
}

func TestRolesThatStartTogetherMakeOneTable(t *testing.T) {
	t.Parallel()
	d := administer(t, testserver.SharedPostgres(t).NewDatabase(t))
	var urls []string
	for _, role := range []string{"a", "b", "c", "d"} {
		_, url := d.newOwner(role)
		urls = append(urls, url)
	}
	var starting errgroup.Group
	var granted atomic.Int32
	for _, url := range urls {
		starting.Go(func() error {
			state, err := try(t, url)
			if state.Granted() {
				granted.Add(1)
			}
			return err
		})
	}
	require.ErrorContains(t, starting.Wait(), "may not use")
	require.EqualValues(t, 1, granted.Load())
}

func TestASessionThatChangesItsDatabaseKeepsItsLocks(t *testing.T) {
	t.Parallel()
	server := testserver.SharedMariaDB(t)
	url, other := server.NewDatabase(t), administer(t, server.NewDatabase(t))
	bare(t, other.url)
	requireTry(t, true, url)
	db := testserver.OpenSQL(t, url)
	db.SetMaxOpenConns(1)
	s := bareOn(t, db)
	exec(t, db, "USE "+other.name)
	require.False(t, acquire(t, s, newClaim("deploy", 1, false)).Granted())
}

func TestTheScriptServesAUserWhoCanCreateNothing(t *testing.T) {
	eachServer(t, func(t *testing.T, url string) {
		d := administer(t, url)
		app, asApp := d.newUser("app")
		_, err := try(t, asApp)
		require.ErrorContains(t, err, "holdfast schema")
		require.NotErrorIs(t, err, store.ErrUnavailable)
		for range 2 {
			d.runScript(sqlschema.Options{Users: []string{app}})
		}
		db := testserver.OpenSQL(t, asApp)
		require.NoError(t, sqlorders.New(db).Prepare(t.Context()))
		lease, err := process(t, asApp).Lock(t.Context(), "deploy")
		require.NoError(t, err)
		require.Greater(t, lease.Fence(), int64(1e14), "the counter follows the clock")
		require.NoError(t, guardedWrite(t, asApp, lease))
		requireTry(t, false, testserver.AsAdmin(url))

		// A dump without data leaves these tables empty.
		exec(t, d.admin, "DELETE FROM holdfast_schema"+d.Pick("", "; DELETE FROM holdfast_locks_gate", ""))
		requireTry(t, false, asApp)
		require.NoError(t, guardedWrite(t, asApp, lease))
		require.NoError(t, sqlorders.New(db).Prepare(t.Context()))
		require.NoError(t, lease.Unlock(t.Context()))
	})
}

func TestASchemaCanBeNamed(t *testing.T) {
	eachServer(t, func(t *testing.T, url string) {
		d := administer(t, url)
		app, asApp := d.newUser("app")
		schema := "O'dd \"`$$ " + d.name
		d.runScript(sqlschema.Options{Schema: schema, Users: []string{app}, LockTable: "jobs"})
		options := []sqlstore.Option{sqlstore.Schema(schema), sqlstore.Table("jobs")}
		locks := holdfast.New(sqlstore.New(testserver.OpenSQL(t, asApp), options...))
		defer locks.Close()
		require.NoError(t, locks.Do(t.Context(), "deploy", func(ctx context.Context) error {
			requireTry(t, false, asApp, options...)
			return guardedWrite(t, asApp, holdfast.LeaseFrom(ctx), sqlfence.Schema(schema))
		}))
	})
}

func TestWhateverRemovesTheRowsOrTablesHoldersHearAndFencesRise(t *testing.T) {
	eachDatabase(t, func(t *testing.T, url string) {
		db, s := testserver.OpenSQL(t, url), bare(t, url)
		damage := []string{"DELETE FROM holdfast_locks", "DROP TABLE holdfast_locks"}
		switch {
		case isSQLite(url):
			damage = append(damage, "DELETE FROM holdfast_locks; DELETE FROM sqlite_sequence")
		case strings.HasPrefix(url, "postgres:"):
			damage = append(damage, "TRUNCATE holdfast_locks RESTART IDENTITY", "DROP SCHEMA public CASCADE; CREATE SCHEMA public")
		default:
			damage = append(damage, "TRUNCATE holdfast_locks", "DROP TABLE holdfast_locks, holdfast_locks_gate, holdfast_schema")
		}
		holder := newClaim("x", 1, true)
		last := acquire(t, s, holder)
		for _, limit := range []int{1, store.Unlimited} { // PostgreSQL has a function for each
			for _, statement := range damage {
				time.Sleep(time.Millisecond) // SQLite's clock must tick between a grant and its loss
				exec(t, db, statement)
				_, err := s.Renew(t.Context(), holder, holder.TTL, 0)
				require.ErrorIs(t, err, store.ErrLost, statement)
				holder = newClaim("x", limit, true)
				next := acquire(t, s, holder)
				require.Greater(t, next.Fence, last.Fence+int64(last.Spare), statement)
				last = next
			}
		}
	})
}

func TestLostPartsAreMendedAndTheHolderKeepsItsLock(t *testing.T) {
	eachServer(t, func(t *testing.T, url string) {
		d := administer(t, url)
		s := bare(t, url+d.Pick("", "?sql_mode=%27%27", "")) // a lax mode would hide a NULL
		require.True(t, acquire(t, s, newClaim("x", 1, true)).Granted())
		for _, statement := range []string{
			d.Pick("DROP FUNCTION holdfast_locks_join, holdfast_locks_take", "DELETE FROM holdfast_locks_gate", ""),
			d.Pick("DROP FUNCTION holdfast_locks_heads", "DROP TABLE holdfast_locks_gate", ""),
		} {
			exec(t, d.admin, statement)
			require.True(t, acquire(t, s, newClaim(statement, 1, true)).Granted())
			require.False(t, acquire(t, s, newClaim("x", 1, true)).Granted())
		}
	})
}

func TestReadingCreatesNothing(t *testing.T) {
	eachDatabase(t, func(t *testing.T, url string) {
		db := testserver.OpenSQL(t, url)
		s := attached(t, db)
		entry, err := s.Inspect(t.Context(), "deploy")
		require.NoError(t, err)
		require.Empty(t, entry.Holders)
		_, err = db.Exec("DELETE FROM holdfast_schema")
		require.True(t, sqldialect.Missing(err), err)

		requireTry(t, true, url)
		entry, err = s.Inspect(t.Context(), "deploy")
		require.NoError(t, err)
		require.Len(t, entry.Holders, 1)
	})
}
