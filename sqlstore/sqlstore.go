// Package sqlstore keeps locks in PostgreSQL, MySQL, MariaDB or SQLite, through
// the caller's *sql.DB. It imports no driver.
//
// Each claim is a row, with a sequence number from the table's counter and an expiry
// on the database's clock. Three rules make that a lock:
//
//   - The rows of a name are numbered in the order in which they commit. Otherwise a
//     lower number could appear after a higher one had found the name free.
//   - A claim holds when the rows ahead of it allow. Rows only leave from there,
//     so that stays true. Only then does a write give its row the lease of a
//     grant. Its fences come from its number.
//   - An expired row counts until it is deleted, so a renewal and
//     a takeover cannot both succeed.
//
// Every statement on a claim commits by itself. A client that freezes or is cut
// off therefore never holds row locks against the others.
package sqlstore

import (
	"database/sql"
	"sync"
	"time"

	"github.com/holdfast-lock/holdfast/internal/batch"
	"github.com/holdfast-lock/holdfast/internal/interrupt"
	"github.com/holdfast-lock/holdfast/internal/sql/locktables"
	"github.com/holdfast-lock/holdfast/internal/sql/sqldialect"
	"github.com/holdfast-lock/holdfast/internal/tombstone"
	"github.com/holdfast-lock/holdfast/store"
)

// batchSize is PostgreSQL's default allowance of locks for one transaction.
const batchSize = 64

var batching = batch.Config{Size: batchSize, Flights: 4, Enough: batchSize, Far: time.Millisecond}

// fitBatches makes batches wait longer for each other where the database takes them one at a
// time: all on SQLite, and acquires at MySQL's gate. One that left early would only cost a commit more.
func (s *lockTable) fitBatches(d Dialect) {
	const far = 5 * time.Millisecond
	if d != Postgres {
		s.acquires.SetFar(far)
	}
	if d == SQLite {
		s.renewals.SetFar(far)
		s.releases.SetFar(far)
	}
}

// lockTable implements [store.Store].
type lockTable struct {
	settings
	db      *sqldialect.Database
	invalid error // a bad option
	hooks   store.Hooks

	acquires      *batch.Batcher[*acquisition]
	renewals      *batch.Batcher[*change]
	releases      *batch.Batcher[*change]
	claims        claims
	tombstones    tombstone.Tracker
	counter       mysqlCounter
	batchesFitted sync.Once
	warnOutdated  sync.Once
	sweeper       *sweeper
	pool          *preparingPool
	resendsSafely bool
	file          *sqliteFile // unused with a server
}

// New returns a store in db. It does no I/O: it learns which database db is,
// and creates its table, on first use.
func New(db *sql.DB, options ...Option) store.Store {
	s := &lockTable{pool: newPreparingPool(db), resendsSafely: resendsSafely(db)}
	s.settings, s.invalid = newSettings(options)
	s.db = sqldialect.NewDatabase(db, locktables.Schema(s.table), s.schema)
	s.file = newSQLiteFile(s.db)
	s.acquires = batch.New(batching, s.flushAcquires)
	s.renewals = batch.New(batching, s.flushRenewals)
	s.releases = batch.New(batching, s.flushReleases)
	s.sweeper = newSweeper(s)
	return s
}

// Attach implements [store.Store].
func (s *lockTable) Attach(hooks store.Hooks) { s.hooks = hooks }

// Close implements [store.Store]. The *sql.DB stays open.
func (s *lockTable) Close() error {
	s.acquires.Close()
	s.renewals.Close()
	s.releases.Close()
	interrupt.WaitBriefly(func() {
		s.sweeper.close()
		s.pool.close()
	})
	return nil
}
