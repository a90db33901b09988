package main

import (
	"context"
	"database/sql"
	"fmt"
	"strconv"
	"strings"

	"github.com/holdfast-lock/holdfast"
	"github.com/holdfast-lock/holdfast/fence/sqlfence"
	"github.com/holdfast-lock/holdfast/integration/testserver"
	"github.com/holdfast-lock/holdfast/internal/sql/sqldialect"
	"github.com/holdfast-lock/holdfast/sqlstore"
)

// guardedSQL measures the whole job: lock, read a row, write it in the same transaction, and
// unlock. The lease row does that with no guard. All commits are durable.
func (s *session) guardedSQL() {
	for _, database := range []struct {
		name string
		url  func() string
	}{
		{"PostgreSQL", func() string {
			return testserver.Postgres(s).NewDatabase(s) + preparing
		}},
		{"MariaDB", func() string { return testserver.MariaDB(s).NewDatabase(s) }},
		{"SQLite", func() string { return testserver.SQLite(s) }},
	} {
		url := database.url()
		for _, workers := range []int{1, 12} {
			s.compare(row{
				name: fmt.Sprintf("%s, %d x lock, read, write, unlock", database.name, workers), workers: workers,
				contenders: []contender{
					{name: "holdfast with sqlfence", peer: false, start: func() (operation, func()) { return s.guardedJob(url, workers) }},
					{name: "lease row, no guard", peer: true, start: func() (operation, func()) { return s.unguardedJob(url, workers) }},
				},
			})
		}
	}
}

func (s *session) guardedJob(url string, workers int) (operation, func()) {
	db, lockDB := s.openCounters(url, workers), s.openSQL(url)
	locks, guard := holdfast.New(sqlstore.New(lockDB)), sqlfence.New(db)
	work := func(ctx context.Context, worker int) error {
		return locks.Do(ctx, "guarded-"+strconv.Itoa(worker), func(ctx context.Context) error {
			return guard.Do(ctx, func(tx *sql.Tx) error { return increment(ctx, tx, worker) })
		})
	}
	op, _ := connected("", false, work).start()
	return op, func() { _, _, _ = locks.Close(), lockDB.Close(), db.Close() }
}

func (s *session) unguardedJob(url string, workers int) (operation, func()) {
	db, locks := s.openCounters(url, workers), s.leaseRow(url).connect(workers)
	work := func(ctx context.Context, worker int) error {
		unlock, err := locks.lock(ctx, "unguarded-"+strconv.Itoa(worker))
		if err != nil {
			return err
		}
		if err := sqldialect.Transact(ctx, db, nil, func(tx *sql.Tx) error { return increment(ctx, tx, worker) }); err != nil {
			return err
		}
		return unlock(ctx)
	}
	op, _ := connected("", false, work).start()
	return op, func() {
		locks.close()
		_ = db.Close()
	}
}

// openCounters returns a pool for a table that has a counter for each worker.
func (s *session) openCounters(url string, workers int) *sql.DB {
	db := s.openSQL(url)
	if strings.HasPrefix(url, "sqlite:") {
		db.SetMaxOpenConns(1) // more would sleep in the busy handler
	}
	statements := []string{"CREATE TABLE IF NOT EXISTS counters (id integer PRIMARY KEY, n bigint)", "DELETE FROM counters"}
	for worker := range workers {
		statements = append(statements, fmt.Sprintf("INSERT INTO counters VALUES (%d, 0)", worker))
	}
	for _, statement := range statements {
		_, err := db.Exec(statement)
		s.check(err)
	}
	return db
}

func increment(ctx context.Context, tx *sql.Tx, id int) error {
	row := " WHERE id = " + strconv.Itoa(id)
	var n int64
	if err := tx.QueryRowContext(ctx, "SELECT n FROM counters"+row).Scan(&n); err != nil {
		return err
	}
	_, err := tx.ExecContext(ctx, "UPDATE counters SET n = n + 1"+row)
	return err
}
