package sqlstore

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/holdfast-lock/holdfast/internal/sql/sqldialect"
	"github.com/holdfast-lock/holdfast/store"
)

// sqliteFile is a SQLite database, which runs in this process.
type sqliteFile struct {
	db *sqldialect.Database
	// turn admits one caller at a time, who would otherwise sleep in the busy handler.
	turn chan struct{}
	// opened are the files that the pool's connections have open, by path: the database, its log and the log's index.
	opened  map[string]os.FileInfo
	checked time.Time
}

func newSQLiteFile(db *sqldialect.Database) *sqliteFile {
	return &sqliteFile{db: db, turn: make(chan struct{}, 1)}
}

// use waits for the turn and calls send, unless the open file is one that others no longer see.
//
// A connection goes on with its file after that is deleted or replaced, while other
// processes lock in the new one. A holder would renew for ever beside its successor.
func (f *sqliteFile) use(ctx context.Context, send func() error) error {
	select {
	case f.turn <- struct{}{}:
		defer func() { <-f.turn }()
	case <-ctx.Done():
		return ctx.Err()
	}
	// The file could as well be replaced just after a check, so one in each millisecond is enough.
	if now := time.Now(); now.Sub(f.checked) > time.Millisecond {
		if err := f.followPath(ctx); err != nil {
			return err
		}
		f.checked = now
	}
	return send()
}

// withoutSync calls write with a connection whose commits do not wait for the disk. It
// needs the write-ahead log, without which a power cut could then damage the file.
func (f *sqliteFile) withoutSync(ctx context.Context, write func(*sql.Conn) error) error {
	return f.db.WithConn(ctx, func(conn *sql.Conn) error {
		// The pragmas do no I/O, and must not be interrupted.
		ctx := context.Background()
		var level string
		if err := conn.QueryRowContext(ctx, "PRAGMA synchronous").Scan(&level); err != nil {
			return err
		}
		// The pool may be the application's, whose commits must stay as durable as they were.
		defer func() {
			if _, err := conn.ExecContext(ctx, "PRAGMA synchronous = "+level); err != nil {
				sqldialect.Discard(conn)
			}
		}()
		if _, err := conn.ExecContext(ctx, "PRAGMA synchronous = NORMAL"); err != nil {
			return err
		}
		return write(conn)
	})
}

func (f *sqliteFile) hasLog() bool { return len(f.opened) > 1 }

func (f *sqliteFile) followPath(ctx context.Context) (err error) {
	for path, opened := range f.opened {
		if present, _ := os.Stat(path); os.SameFile(opened, present) {
			continue
		}
		// The log also goes when the last connection closes. New connections cure both.
		if f.db.DropIdle(); f.db.Stats().OpenConnections > 0 {
			return store.Unavailable(fmt.Errorf("%s was deleted or replaced, and a connection in use may still have the old file", path))
		}
		f.opened = nil
		break
	}
	if f.opened == nil {
		f.opened, err = f.findFiles(ctx)
	}
	return err
}

func (f *sqliteFile) findFiles(ctx context.Context) (map[string]os.FileInfo, error) {
	var path string
	err := sqldialect.RetryConflicts(ctx, func() error { // reading the catalog opens the log
		return f.db.QueryRowContext(ctx, "SELECT file, (SELECT count(*) FROM sqlite_master) FROM pragma_database_list WHERE name = 'main'").Scan(&path, new(int))
	})
	if err != nil {
		return nil, err
	}
	files := map[string]os.FileInfo{}
	if path == "" { // in memory
		return files, nil
	}
	for _, path := range []string{path, path + "-wal", path + "-shm"} {
		if info, err := os.Stat(path); err == nil {
			files[path] = info
		} else if !errors.Is(err, os.ErrNotExist) {
			return nil, err
		}
	}
	return files, nil
}
