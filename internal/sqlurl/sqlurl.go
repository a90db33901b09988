// Package sqlurl opens the database that a URL names. It links the drivers, so
// it is for commands and storeurl, not for packages that take a *sql.DB.
package sqlurl

import (
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/stdlib"
)

const (
	poolSize       = 16
	connectTimeout = 10 * time.Second
)

// Open returns a pool for a postgres:// (or postgresql://), mysql:// (or
// mariadb://) or sqlite:PATH URL. It does not connect. No error quotes a password.
func Open(rawURL string) (*sql.DB, error) {
	connector, err := connectorFor(strings.TrimSpace(rawURL))
	if err != nil {
		return nil, fmt.Errorf("database URL: %w", err)
	}
	db := sql.OpenDB(connector)
	db.SetMaxOpenConns(poolSize)
	db.SetMaxIdleConns(poolSize)
	db.SetConnMaxIdleTime(time.Minute)
	return db, nil
}

func connectorFor(rawURL string) (driver.Connector, error) {
	scheme, rest, _ := strings.Cut(rawURL, ":")
	var open func(*url.URL) (driver.Connector, error)
	switch strings.ToLower(scheme) {
	case "sqlite":
		return sqliteConnector(rest)
	case "postgres", "postgresql":
		open = postgresConnector
	case "mysql", "mariadb":
		open = mysqlConnector
	default:
		return nil, errors.New("it must start with postgres://, mysql:// or sqlite: and a path")
	}
	// The parser's errors quote the URL. An @ past the host is the end of a
	// password whose start would be taken for the host, and then be printed.
	u, err := url.Parse(rawURL)
	if err != nil || !strings.HasPrefix(rest, "//") || strayAt(rest[2:]) {
		return nil, fmt.Errorf("it must look like %s://USER:PASSWORD@HOST:PORT/DATABASE, with any @ / ? # %% or space inside a part percent-encoded", scheme)
	}
	if _, err := url.ParseQuery(u.RawQuery); err != nil {
		return nil, errors.New("its parameters must look like ?NAME=VALUE&NAME=VALUE, percent-encoded")
	}
	return open(u)
}

func strayAt(address string) bool {
	end := strings.IndexAny(address, "/?#")
	return end >= 0 && strings.Contains(address[end:], "@")
}

func postgresConnector(u *url.URL) (driver.Connector, error) {
	config, err := pgx.ParseConfig(u.String())
	if bad, ok := errors.AsType[*pgconn.ParseConfigError](err); ok {
		bad.ConnString = "postgres://" + u.Host
	}
	if err != nil {
		return nil, err
	}
	if !u.Query().Has("default_query_exec_mode") {
		// One round trip and no named statement, which a pooler would lose.
		config.DefaultQueryExecMode = pgx.QueryExecModeExec
	}
	if config.ConnectTimeout == 0 {
		config.ConnectTimeout = connectTimeout
	}
	return stdlib.GetConnector(*config), nil
}
