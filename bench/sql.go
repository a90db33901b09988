package main

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"fmt"
	mathrand "math/rand/v2"
	"strings"
	"time"

	"github.com/holdfast-lock/holdfast"
	"github.com/holdfast-lock/holdfast/integration/testserver"
	"github.com/holdfast-lock/holdfast/internal/drivers/sqlurl"
	"github.com/holdfast-lock/holdfast/internal/sql/sqldialect"
	"github.com/holdfast-lock/holdfast/sqlstore"
	"github.com/holdfast-lock/holdfast/store"
)

func (s *session) postgresLoads() {
	s.sqlLoads(testserver.Postgres(s, "max_connections=400").NewDatabase(s))
}

func (s *session) mariaDBLoads() {
	s.sqlLoads(testserver.MariaDB(s, "--max-connections=400").NewDatabase(s))
}

func (s *session) mySQLLoads() {
	s.sqlLoads(testserver.MySQL(s, "--max-connections=400").NewDatabase(s))
}

func (s *session) sqliteLoads() { s.sqlLoads(testserver.SQLite(s)) }

var sqlLoads = []lockLoad{
	{name: "1 goroutine, distinct names", clients: 1, goroutines: 1, goal: 0.9},
	{name: "64 goroutines, distinct names", clients: 1, goroutines: 64, goal: 2},
	{name: "4 clients x 12 goroutines, one name", clients: 4, goroutines: 12, names: 1, goal: 10},
}

// preparing makes a PostgreSQL pool prepare statements, as a caller's own does by default.
// The pool of a URL does not, for the sake of poolers.
const preparing = "?default_query_exec_mode=cache_statement"

func (s *session) holdfastOnSQL(name, url string) library {
	return holdfastLibrary(name, func() (store.Store, func()) {
		db := s.openSQL(url)
		return sqlstore.New(db), func() { _ = db.Close() }
	})
}

// sqlLoads runs with durable commits.
func (s *session) sqlLoads(url string) {
	libraries := []library{s.holdfastOnSQL("holdfast", url), s.leaseRow(url)}
	if strings.HasPrefix(url, "postgres:") {
		libraries = []library{s.holdfastOnSQL("holdfast", url+preparing), s.holdfastOnSQL("holdfast, from a URL", url), s.leaseRow(url + preparing)}
	}
	for _, load := range sqlLoads {
		s.compareLocks(load, libraries...)
	}
	for _, crowd := range []int{10, 1000, 10_000} {
		if name := fmt.Sprintf("A hand-over in a StrictOrder line of %d", crowd); s.rows.MatchString(name) {
			db := s.openSQL(url)
			client := holdfast.New(sqlstore.New(db))
			s.printFigure(name, short(s.drainLine(client, crowd)))
			s.check(errors.Join(client.Close(), db.Close()))
		}
	}
}

func (s *session) openSQL(url string) *sql.DB {
	db, err := sqlurl.Open(url)
	s.check(err)
	return db
}

// leaseRow is the usual recipe at its best: one statement to take a row and one
// to delete it, both prepared, and a retry every 1 to 3 ms. It has no fence, no
// line and no renewal.
func (s *session) leaseRow(url string) library {
	return library{name: "lease row", peer: true, connect: func(goroutines int) locker {
		db := s.openSQL(url)
		d, err := sqldialect.Detect(s.ctx, db)
		s.check(err)
		if d == sqldialect.SQLite {
			goroutines = 1 // more would sleep in the busy handler
		}
		db.SetMaxOpenConns(goroutines)
		db.SetMaxIdleConns(goroutines)
		_, err = db.Exec("CREATE TABLE IF NOT EXISTS leases (name varchar(255) PRIMARY KEY, owner varchar(32), expires bigint)")
		s.check(err)

		upsert := "INSERT INTO leases VALUES (?, ?, %[1]s + 30000000)" + d.OnConflict("name")
		if d == sqldialect.MySQL {
			upsert += "owner = IF(expires < %[1]s, VALUES(owner), owner), expires = IF(expires < %[1]s, VALUES(expires), expires)"
		} else {
			upsert += "owner = excluded.owner, expires = excluded.expires WHERE leases.expires < %[1]s"
		}
		take, err := db.Prepare(d.Rebind(fmt.Sprintf(upsert, d.Now())))
		s.check(err)
		free, err := db.Prepare(d.Rebind("DELETE FROM leases WHERE name = ? AND owner = ?"))
		s.check(err)
		changes := func(ctx context.Context, statement *sql.Stmt, name, owner string) (changed bool, err error) {
			err = sqldialect.RetryConflicts(ctx, func() error {
				result, err := statement.ExecContext(ctx, name, owner)
				if err != nil {
					return err
				}
				n, err := result.RowsAffected()
				changed = n > 0
				return err
			})
			return changed, err
		}
		return locker{
			lock: func(ctx context.Context, name string) (func(context.Context) error, error) {
				owner := rand.Text()
				unlock := func(ctx context.Context) error {
					freed, err := changes(ctx, free, name, owner)
					if err == nil && !freed {
						return errors.New("the lease row was gone")
					}
					return err
				}
				for {
					if taken, err := changes(ctx, take, name, owner); taken || err != nil {
						return unlock, err
					}
					time.Sleep(time.Millisecond + mathrand.N(2*time.Millisecond))
				}
			},
			close: func() { _ = db.Close() },
		}
	}}
}
