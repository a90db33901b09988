package storeurl

import (
	"errors"
	"time"

	"github.com/holdfast-lock/holdfast/internal/drivers/sqlurl"
	"github.com/holdfast-lock/holdfast/sqlstore"
	"github.com/holdfast-lock/holdfast/store"
)

func openSQL(rawURL string) (store.Store, func() error, error) {
	var options []sqlstore.Option
	named := func(option func(string) sqlstore.Option) func(string) error {
		return func(name string) error {
			options = append(options, option(name))
			return nil
		}
	}
	db, err := sqlurl.Open(rawURL,
		sqlurl.Param{Name: "schema", Set: named(sqlstore.Schema)},
		sqlurl.Param{Name: "table", Set: named(sqlstore.Table)},
		sqlurl.Param{Name: "poll", Set: func(text string) error {
			poll, err := time.ParseDuration(text)
			if err != nil {
				return errors.New("it must be a duration, such as 50ms")
			}
			options = append(options, sqlstore.Poll(poll))
			return nil
		}})
	if err != nil {
		return nil, nil, store.Invalid("%w", err)
	}
	if _, err := sqlstore.DDL(sqlstore.Postgres, options...); err != nil { // checks the options
		return nil, nil, errors.Join(err, db.Close())
	}
	return sqlstore.New(db, options...), db.Close, nil
}
