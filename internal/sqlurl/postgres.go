package sqlurl

import (
	"context"
	"database/sql/driver"
	"errors"
	"net/url"
	"sync/atomic"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/stdlib"
)

func postgresConnector(u *url.URL) (driver.Connector, error) {
	config, err := pgx.ParseConfig(u.String())
	if bad, ok := errors.AsType[*pgconn.ParseConfigError](err); ok {
		bad.ConnString = "postgres://" + u.Host
	}
	if err != nil {
		return nil, err
	}
	if config.ConnectTimeout == 0 {
		config.ConnectTimeout = connectTimeout
	}
	if u.Query().Has("default_query_exec_mode") {
		return stdlib.GetConnector(*config), nil
	}
	preparing := stdlib.GetConnector(*config, stdlib.OptionAfterConnect(requireDirect))
	config.DefaultQueryExecMode = pgx.QueryExecModeExec // one round trip, and no named statement
	return &poolerAware{Connector: stdlib.GetConnector(*config), preparing: preparing}, nil
}

// poolerAware prepares statements until it meets a pooler, which would lose them.
type poolerAware struct {
	driver.Connector
	preparing driver.Connector
	pooled    atomic.Bool
}

func (p *poolerAware) Connect(ctx context.Context) (driver.Conn, error) {
	if !p.pooled.Load() {
		if conn, err := p.preparing.Connect(ctx); !errors.Is(err, errPooler) {
			return conn, err
		}
		p.pooled.Store(true)
	}
	return p.Connector.Connect(ctx)
}

var errPooler = errors.New("the connection is to a pooler")

// requireDirect closes a connection that has no server process of its own. A
// pooler greets its clients with a process id that it made up.
func requireDirect(ctx context.Context, conn *pgx.Conn) error {
	ctx, cancel := context.WithTimeout(ctx, conn.Config().ConnectTimeout)
	defer cancel()
	var pid int64
	err := conn.QueryRow(ctx, "SELECT pg_backend_pid()", pgx.QueryExecModeExec).Scan(&pid)
	if err == nil && pid != int64(conn.PgConn().PID()) {
		err = errPooler
	}
	if err != nil {
		_ = conn.Close(ctx)
	}
	return err
}
