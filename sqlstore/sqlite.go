package sqlstore

import (
	"context"
	"database/sql"
)

// mostPreparedArgs takes in the statements of a lone claim, which are few, and
// leaves out those of batches, which differ with each size.
const mostPreparedArgs = 12

// sqliteFile sends statements to SQLite, which runs in this process: parsing one
// is much of what it costs. Whoever sends must have the turn.
type sqliteFile struct {
	db *sql.DB
	// turn admits one caller at a time, who would otherwise sleep in the busy handler.
	turn     chan struct{}
	prepared map[string]*sql.Stmt // nil once closed
}

func newSQLiteFile(db *sql.DB) *sqliteFile {
	return &sqliteFile{db: db, turn: make(chan struct{}, 1), prepared: map[string]*sql.Stmt{}}
}

// take waits for the turn, and calls use.
func (f *sqliteFile) take(ctx context.Context, use func() error) error {
	select {
	case f.turn <- struct{}{}:
		defer func() { <-f.turn }()
		return use()
	case <-ctx.Done():
		return ctx.Err()
	}
}

// send runs a statement through the pool or, if it is worth keeping, prepared.
func send[T any](ctx context.Context, f *sqliteFile, text string, args []any,
	once func(context.Context, string, ...any) (T, error), kept func(*sql.Stmt, context.Context, ...any) (T, error),
) (result T, err error) {
	if f.prepared == nil || len(args) > mostPreparedArgs {
		return once(ctx, text, args...)
	}
	if f.prepared[text] == nil {
		statement, err := f.db.PrepareContext(ctx, text)
		if err != nil {
			return result, err
		}
		f.prepared[text] = statement
	}
	return kept(f.prepared[text], ctx, args...)
}

func (f *sqliteFile) ExecContext(ctx context.Context, text string, args ...any) (sql.Result, error) {
	return send(ctx, f, text, args, f.db.ExecContext, (*sql.Stmt).ExecContext)
}

func (f *sqliteFile) QueryContext(ctx context.Context, text string, args ...any) (*sql.Rows, error) {
	return send(ctx, f, text, args, f.db.QueryContext, (*sql.Stmt).QueryContext)
}

// close frees the statements, which would otherwise last as long as the pool.
func (f *sqliteFile) close() {
	_ = f.take(context.Background(), func() error {
		for _, statement := range f.prepared {
			_ = statement.Close()
		}
		f.prepared = nil
		return nil
	})
}
