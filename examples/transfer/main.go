// Transfer moves money between two accounts, with writes that a stale holder of
// their locks cannot make.
package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log"
	"sync"

	_ "modernc.org/sqlite"

	"github.com/holdfast-lock/holdfast"
	"github.com/holdfast-lock/holdfast/fence/sqlfence"
	"github.com/holdfast-lock/holdfast/memstore"
)

const schema = `CREATE TABLE accounts (id TEXT PRIMARY KEY, balance INTEGER);
	INSERT INTO accounts VALUES ('ada', 100), ('bob', 100)`

type bank struct {
	locks *holdfast.Client
	guard *sqlfence.Guard
}

// transfer cannot deadlock with one in the other direction: DoAll orders the names.
func (b bank) transfer(ctx context.Context, from, to string, amount int) error {
	return b.locks.DoAll(ctx, []string{"account:" + from, "account:" + to}, func(ctx context.Context) error {
		return b.guard.Do(ctx, func(tx *sql.Tx) error {
			return errors.Join(add(ctx, tx, from, -amount), add(ctx, tx, to, amount))
		})
	})
}

func add(ctx context.Context, tx *sql.Tx, id string, amount int) error {
	var balance int
	if err := tx.QueryRowContext(ctx, `SELECT balance FROM accounts WHERE id = ?`, id).Scan(&balance); err != nil {
		return err
	}
	if balance+amount < 0 {
		return fmt.Errorf("%s has only %d", id, balance)
	}
	_, err := tx.ExecContext(ctx, `UPDATE accounts SET balance = ? WHERE id = ?`, balance+amount, id)
	return err
}

func main() {
	ctx := context.Background()
	db, err := sql.Open("sqlite", ":memory:")
	check(err)
	defer db.Close()
	db.SetMaxOpenConns(1) // each connection would get its own database
	_, err = db.Exec(schema)
	check(err)
	store := memstore.New()
	b := bank{holdfast.New(store), sqlfence.New(db)}
	defer b.locks.Close()

	// Another process takes a lock, and loses it without finding out.
	other := holdfast.New(store.Connect())
	defer other.Close()
	stale, err := other.Lock(ctx, "account:ada")
	check(err)
	store.Expire("account:ada")

	var transfers sync.WaitGroup
	for range 25 {
		transfers.Go(func() { check(b.transfer(ctx, "ada", "bob", 3)) })
		transfers.Go(func() { check(b.transfer(ctx, "bob", "ada", 1)) })
	}
	transfers.Wait()

	err = b.guard.Do(context.WithoutCancel(stale.Context()), func(tx *sql.Tx) error { return add(ctx, tx, "ada", 1000) })
	fmt.Println("stale write refused:", errors.Is(err, sqlfence.ErrStale))
	var balances string
	check(db.QueryRow(`SELECT group_concat(id || ' ' || balance, ', ' ORDER BY id) FROM accounts`).Scan(&balances))
	fmt.Println(balances)
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
