package sqlstore_test

import (
	"context"
	"database/sql"
	"fmt"
	"log"
	"os"
	"path/filepath"

	_ "modernc.org/sqlite"

	"github.com/holdfast-lock/holdfast"
	"github.com/holdfast-lock/holdfast/sqlstore"
)

func Example() {
	dir, err := os.MkdirTemp("", "locks")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir)
	db, _ := sql.Open("sqlite", filepath.Join(dir, "locks.db")) // fails only for an unknown driver
	defer db.Close()

	locks := holdfast.New(sqlstore.New(db))
	defer locks.Close()
	err = locks.Do(context.Background(), "backup", func(ctx context.Context) error {
		fmt.Println("backing up with fence", holdfast.LeaseFrom(ctx).Fence())
		return nil
	})
	fmt.Println("error:", err)
	// Output:
	// backing up with fence 32
	// error: <nil>
}
