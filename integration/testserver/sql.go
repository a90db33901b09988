package testserver

import (
	"database/sql"
	"errors"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"

	"github.com/holdfast-lock/holdfast/internal/drivers/sqlurl"
)

// The users of every SQL server, and the password of both.
const (
	// SQLUser has rights only in the databases that are made for it, as an application has.
	SQLUser = "holdfast"
	// SQLAdmin is the superuser.
	SQLAdmin    = "admin"
	SQLPassword = "s3cret-for-tests"
)

// SQLServer is one PostgreSQL, MariaDB, MySQL or PgBouncer process. Commits are durable.
type SQLServer struct {
	*Process
	Port int
	Addr string

	t         TB
	scheme    string
	admin     string // a database that always exists
	databases *atomic.Int64
	standby   func() *SQLServer
	// replication is unset on a pooler.
	replication replication
}

func newSQLServer(t TB, scheme, admin string) *SQLServer {
	port := FreePort(t)
	return &SQLServer{Port: port, Addr: Address(port), t: t, scheme: scheme, admin: admin, databases: new(atomic.Int64)}
}

// URL returns the address of a database on this server, for [SQLUser].
func (s *SQLServer) URL(database string) string {
	u := url.URL{Scheme: s.scheme, User: url.UserPassword(SQLUser, SQLPassword), Host: s.Addr, Path: "/" + database}
	return u.String()
}

// AsUser returns a URL of [SQLUser]'s for another user with the same password.
func AsUser(url, user string) string { return strings.Replace(url, "//"+SQLUser+":", "//"+user+":", 1) }

// AsAdmin returns a URL of [SQLUser]'s for [SQLAdmin].
func AsAdmin(url string) string { return AsUser(url, SQLAdmin) }

// NewDatabase creates an empty database for [SQLUser] and returns its URL. Parallel tests may call it.
func (s *SQLServer) NewDatabase(t TB) string {
	t.Helper()
	name := fmt.Sprintf("test%d", s.databases.Add(1))
	statements := []string{"CREATE DATABASE " + name + " OWNER " + SQLUser}
	if s.scheme == "mysql" {
		statements = []string{"CREATE DATABASE " + name, "GRANT ALL ON " + name + ".* TO " + SQLUser}
	}
	if err := s.exec(statements...); err != nil {
		t.Fatalf("creating a database: %v", err)
	}
	return s.URL(name)
}

// Exec runs statements as [SQLAdmin].
func (s *SQLServer) Exec(statements ...string) {
	s.t.Helper()
	s.check(s.exec(statements...))
}

func (s *SQLServer) exec(statements ...string) error {
	return s.asAdmin(func(db *sql.DB) error {
		for _, statement := range statements {
			if _, err := db.Exec(statement); err != nil {
				return err
			}
		}
		return nil
	})
}

func (s *SQLServer) scan(value any, query string, args ...any) error {
	return s.asAdmin(func(db *sql.DB) error { return db.QueryRow(query, args...).Scan(value) })
}

func (s *SQLServer) asAdmin(use func(*sql.DB) error) error {
	db, err := sqlurl.Open(AsAdmin(s.URL(s.admin)))
	if err != nil {
		return err
	}
	defer db.Close()
	return use(db)
}

func (s *SQLServer) answers() error { return s.exec("SELECT 1") }

// OpenSQL returns a pool that is closed when the test ends.
func OpenSQL(t TB, url string) *sql.DB {
	t.Helper()
	db, err := sqlurl.Open(url)
	if err != nil {
		t.Fatalf("%v", err)
	}
	t.Cleanup(func() { _ = db.Close() })
	return db
}

// SQLite returns the URL of a new, empty database.
func SQLite(t TB) string { return "sqlite:" + filepath.Join(t.TempDir(), "test.db") }

// home is the directory of a server that refuses to run as root.
type home struct {
	t   TB
	dir string
}

// newHome avoids t.TempDir, whose parent no other user may enter.
func newHome(t TB) home {
	t.Helper()
	dir, err := os.MkdirTemp("", "holdfast-sql")
	if err == nil {
		t.Cleanup(func() { _ = os.RemoveAll(dir) })
		err = giveToServers(dir)
	}
	if err != nil {
		t.Fatalf("%v", err)
	}
	return home{t, dir}
}

func (h home) command(binary string, args ...string) *exec.Cmd {
	cmd := exec.Command(binary, args...)
	cmd.Dir = h.dir
	dropRoot(cmd)
	return cmd
}

func (h home) run(binary string, args ...string) {
	h.t.Helper()
	if output, err := h.command(binary, args...).CombinedOutput(); err != nil {
		h.t.Fatalf("%s: %v\n%s", binary, err, output)
	}
}

func (h home) write(name, text string) string {
	h.t.Helper()
	path := filepath.Join(h.dir, name)
	if err := errors.Join(os.WriteFile(path, []byte(text), 0o600), giveToServers(path)); err != nil {
		h.t.Fatalf("%v", err)
	}
	return path
}

// ServerFile returns the path of a new file that belongs to the SQL servers' user.
func ServerFile(t TB, content []byte) string { return newHome(t).write("file", string(content)) }
