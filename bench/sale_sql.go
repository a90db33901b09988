package main

import (
	"context"
	"database/sql"
	"errors"
	"net/http"
	"time"

	"github.com/holdfast-lock/holdfast/integration/testserver"
	"github.com/holdfast-lock/holdfast/internal/sql/sqldialect"
	"github.com/holdfast-lock/holdfast/sale"
)

// committedPurchases are those of a sale with PostgreSQL, where each yes follows its commit.
func (s *session) committedPurchases() {
	addr, postgres := testserver.Redis(s).Addr, testserver.Postgres(s)
	db, err := sql.Open("pgx", postgres.NewDatabase(s))
	s.check(err)
	defer db.Close()
	selling := s.shopContender("holdfast", addr, db, sale.Spec{Stock: endless})
	// The command's pool prepares no statement, so that it works behind any pooler.
	unprepared := s.shopContender("holdfast, with the command's pool", addr, testserver.OpenSQL(s, postgres.NewDatabase(s)), sale.Spec{Stock: endless})
	overHTTP := contender{name: "holdfast, over HTTP", start: func() (operation, func()) {
		st := s.openStoredStall(addr, db, sale.Spec{Stock: endless})
		client, stop := s.serveStall(st)
		return client.buying(st.id, http.StatusCreated), func() { stop(); st.close() }
	}}
	s.compare(row{name: "committed purchases against SQL alone, 256 buyers at once", workers: buyersAtOnce, goal: 20, contenders: []contender{
		selling, unprepared, overHTTP, s.transactionPerPurchase(postgres.NewDatabase(s)),
	}})
	s.compare(row{name: "committed purchases against Redis alone, 256 buyers at once", workers: buyersAtOnce, goal: 1, contenders: []contender{
		selling, s.luaPerPurchase(addr, endless),
	}})
	s.compare(row{name: "sold-out refusals with PostgreSQL, 256 buyers at once", workers: buyersAtOnce, goal: 5, contenders: []contender{
		s.shopContender("holdfast", addr, db, sale.Spec{}), s.luaPerPurchase(addr, 0),
	}})
	s.compareBundles("committed orders", addr, db)
}

// transactionPerPurchase is the usual recipe, with pgx's prepared statements. It locks the
// stock's row last, and has few connections, since more would only queue for that row.
func (s *session) transactionPerPurchase(url string) contender {
	return contender{name: "one SQL transaction per purchase", peer: true, start: func() (operation, func()) {
		db, err := sql.Open("pgx", url)
		s.check(err)
		db.SetMaxOpenConns(4)
		db.SetMaxIdleConns(4)
		_, err = db.ExecContext(s.ctx, `CREATE TABLE orders (buyer text PRIMARY KEY, quantity bigint, created timestamptz);
			CREATE TABLE stock (item text PRIMARY KEY, units bigint CHECK (units >= 0));
			INSERT INTO stock VALUES ('item', 1000000000)`)
		s.check(err)
		return func(ctx context.Context, _ int) (time.Duration, error) {
			return 0, sqldialect.Transact(ctx, db, nil, func(tx *sql.Tx) error {
				_, ordered := tx.ExecContext(ctx, "INSERT INTO orders VALUES ($1, 1, now())", unique())
				_, counted := tx.ExecContext(ctx, "UPDATE stock SET units = units - 1 WHERE item = 'item'")
				return errors.Join(ordered, counted)
			})
		}, func() { _ = db.Close() }
	}}
}
