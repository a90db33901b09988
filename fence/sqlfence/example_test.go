package sqlfence_test

import (
	"context"
	"database/sql"
	"fmt"

	_ "modernc.org/sqlite"

	"github.com/holdfast-lock/holdfast/fence"
	"github.com/holdfast-lock/holdfast/fence/sqlfence"
)

// Under a lock, pass the context that the client's Do gives you. Here two
// holders are told their fences, and the earlier one comes late.
func ExampleGuard_Do() {
	db, _ := sql.Open("sqlite", ":memory:") // fails only for an unknown driver
	defer db.Close()
	db.SetMaxOpenConns(1) // each connection would get its own database
	guard := sqlfence.New(db)

	for _, n := range []int64{2, 1} {
		ctx := fence.With(context.Background(), fence.Token{Name: "report", Fence: n})
		fmt.Println(guard.Do(ctx, func(tx *sql.Tx) error {
			_, err := tx.ExecContext(ctx, "CREATE TABLE report (line TEXT)")
			return err
		}))
	}
	// Output:
	// <nil>
	// holdfast: stale fence: "report" is at 2, past this holder's 1
}
