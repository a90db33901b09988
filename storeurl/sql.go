package storeurl

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"time"

	"github.com/holdfast-lock/holdfast"
	"github.com/holdfast-lock/holdfast/internal/sqlurl"
	"github.com/holdfast-lock/holdfast/sqlstore"
	"github.com/holdfast-lock/holdfast/store"
)

func openSQL(_ context.Context, rawURL string) (store.Store, func() error, error) {
	db, options, err := parseSQL(rawURL)
	if err != nil {
		return nil, nil, fmt.Errorf("%w: %w", holdfast.ErrInvalid, err)
	}
	return sqlstore.New(db, options...), db.Close, nil
}

func parseSQL(rawURL string) (db *sql.DB, options []sqlstore.Option, err error) {
	rawURL, params, err := sqlurl.TakeStoreParams(rawURL)
	if err != nil {
		return nil, nil, err
	}
	if table, given := params["table"]; given {
		options = append(options, sqlstore.Table(table))
	}
	if text, given := params["poll"]; given {
		poll, err := time.ParseDuration(text)
		if err != nil {
			return nil, nil, errors.New("poll must be a duration, such as 50ms")
		}
		options = append(options, sqlstore.Poll(poll))
	}
	if _, err := sqlstore.DDL(sqlstore.SQLite, options...); err != nil { // checks the options
		return nil, nil, err
	}
	db, err = sqlurl.Open(rawURL)
	return db, options, err
}
