package testserver

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"
)

// Postgres starts a server with default settings, but for those given, such as "ssl=on".
// Kill and Restart crash it; Freeze stops open connections too, but only on Linux.
func Postgres(t TB, settings ...string) *SQLServer {
	t.Helper()
	s, home := newSQLServer(t, "postgres", "postgres"), newHome(t)
	home.run(postgresProgram(t, "initdb"), "-D", "data", "-U", SQLAdmin, "--pwfile", home.write("password", SQLPassword),
		"--auth=scram-sha-256", "--encoding=UTF8", "--no-locale", "--no-sync")
	s.startPostgres(home, settings)
	s.Exec("CREATE USER " + SQLUser + " PASSWORD '" + SQLPassword + "'")
	return s
}

func postgresProgram(t TB, name string) string {
	installed, _ := filepath.Glob("/usr/lib/postgresql/*/bin/initdb")
	slices.Reverse(installed)
	return filepath.Join(filepath.Dir(Find(t, "postgresql", append(installed, "initdb")...)), name)
}

func (s *SQLServer) startPostgres(home home, settings []string) {
	args := []string{"-D", "data", "-h", "127.0.0.1", "-p", strconv.Itoa(s.Port), "-k", ""}
	// A crash would leave any other kind of shared memory behind.
	for _, setting := range append([]string{"dynamic_shared_memory_type=mmap"}, settings...) {
		args = append(args, "-c", setting)
	}
	s.Process = Start(s.t, func() *exec.Cmd { return home.command(postgresProgram(s.t, "postgres"), args...) }, s.answers)
	// Each backend leads its own process group. On SIGQUIT the server kills
	// them all and writes nothing, so the next start is a crash recovery.
	s.crash = syscall.SIGQUIT
	s.replication = postgresReplication
	s.standby = func() *SQLServer {
		standby, home := s.sibling(), newHome(s.t)
		home.run(postgresProgram(s.t, "pg_basebackup"), "-d", AsAdmin(s.URL(s.admin)), "-D", "data",
			"--write-recovery-conf", "--checkpoint=fast", "--no-sync", "--no-manifest")
		standby.startPostgres(home, settings)
		return standby
	}
}

// PgBouncer starts a pooler in transaction mode before postgres, with two
// server connections for each database and user.
func PgBouncer(t TB, postgres *SQLServer) *SQLServer {
	t.Helper()
	binary := Find(t, "pgbouncer", "pgbouncer", "/usr/sbin/pgbouncer")
	s, home := newSQLServer(t, "postgres", "postgres"), newHome(t)
	s.databases = postgres.databases
	config := home.write("pgbouncer.ini", fmt.Sprintf(`[databases]
* = host=127.0.0.1 port=%d
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = %d
unix_socket_dir =
auth_type = md5
auth_file = %s
pool_mode = transaction
default_pool_size = 2
max_client_conn = 500
server_login_retry = 1
`, postgres.Port, s.Port, home.write("users", fmt.Sprintf("%q %q\n%q %[2]q\n", SQLUser, SQLPassword, SQLAdmin))))
	s.Process = Start(t, func() *exec.Cmd { return home.command(binary, config) }, s.answers)
	return s
}
