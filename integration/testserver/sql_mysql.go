package testserver

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
)

// BinaryLog are the settings that a MariaDB server needs in order to have a standby.
var BinaryLog = []string{"--log-bin=binlog", "--log-slave-updates", "--sync-binlog=1"}

// GTIDs are the same for MySQL.
var GTIDs = []string{"--gtid-mode=ON", "--enforce-gtid-consistency"}

// MariaDB starts a server with default settings, but for args, such as "--read-only".
func MariaDB(t TB, args ...string) *SQLServer {
	t.Helper()
	s := newSQLServer(t, "mysql", "mysql")
	s.startMariaDB(args)
	return s
}

func (s *SQLServer) startMariaDB(args []string) {
	binary := Find(s.t, "mariadb-server", "mariadbd", "/usr/sbin/mariadbd")
	install := Find(s.t, "mariadb-server", "mariadb-install-db")
	home := newHome(s.t)
	common := mysqlArgs(home, "--innodb-log-file-size=16M")
	home.run(install, append(slices.Clone(common), "--skip-test-db", "--innodb-flush-log-at-trx-commit=0", "--debug-no-sync")...)
	all := slices.Concat(common, s.servingArgs(home), args)
	s.Process = Start(s.t, func() *exec.Cmd { return home.command(binary, all...) }, s.answers)
	s.replication = mariaDBReplication
	s.standby = func() *SQLServer {
		standby := s.sibling()
		standby.startMariaDB(args)
		standby.Exec("SET GLOBAL read_only = 1", fmt.Sprintf("CHANGE MASTER TO MASTER_HOST = '127.0.0.1', MASTER_PORT = %d, "+
			"MASTER_USER = '%s', MASTER_PASSWORD = '%s', MASTER_USE_GTID = slave_pos, MASTER_CONNECT_RETRY = 1", s.Port, SQLAdmin, SQLPassword), "START SLAVE")
		return standby
	}
}

// MySQL starts a MySQL 8 server with default settings, but for args. Debian has no package
// of it, so HOLDFAST_TEST_MYSQL names its mysqld, unless .ci/run has installed one.
func MySQL(t TB, args ...string) *SQLServer {
	t.Helper()
	s := newSQLServer(t, "mysql", "mysql")
	s.startMySQL(args)
	return s
}

func (s *SQLServer) startMySQL(args []string) {
	cache, _ := os.UserCacheDir()
	installed, _ := filepath.Glob(filepath.Join(cache, "holdfast-ci", "mysql-server-*", "bin", "mysqld"))
	if path := os.Getenv("HOLDFAST_TEST_MYSQL"); path != "" {
		installed = []string{path}
	}
	if len(installed) == 0 {
		Missing(s.t, "MySQL 8", "conda-forge's mysql-server, and set HOLDFAST_TEST_MYSQL to its mysqld")
	}
	home := newHome(s.t)
	// It stays this process's user, since another may be unable to reach where it is installed.
	common := mysqlArgs(home, "--user=root", "--innodb-redo-log-capacity=16M", "--performance-schema=OFF")
	initialize := exec.Command(installed[0], append(slices.Clone(common), "--initialize-insecure", "--innodb-flush-method=nosync")...)
	if output, err := initialize.CombinedOutput(); err != nil {
		s.t.Fatalf("%s: %v\n%s", installed[0], err, output)
	}
	all := slices.Concat(common, s.servingArgs(home), []string{"--mysqlx=OFF"}, args)
	s.Process = Start(s.t, func() *exec.Cmd { return exec.Command(installed[0], all...) }, s.answers)
	s.replication = mySQLReplication
	s.standby = func() *SQLServer {
		standby := s.sibling()
		standby.startMySQL(args)
		standby.Exec("SET GLOBAL read_only = 1", fmt.Sprintf("CHANGE REPLICATION SOURCE TO SOURCE_HOST = '127.0.0.1', SOURCE_PORT = %d, "+
			"SOURCE_USER = '%s', SOURCE_PASSWORD = '%s', SOURCE_AUTO_POSITION = 1, SOURCE_SSL = 1, SOURCE_CONNECT_RETRY = 1", s.Port, SQLAdmin, SQLPassword), "START REPLICA")
		return standby
	}
}

func mysqlArgs(home home, more ...string) []string {
	return append([]string{"--no-defaults", "--datadir=" + filepath.Join(home.dir, "data"), "--tmpdir=" + home.dir, "--skip-name-resolve"}, more...)
}

func (s *SQLServer) servingArgs(home home) []string {
	users := fmt.Sprintf(`SET sql_log_bin = 0;
CREATE USER IF NOT EXISTS %s IDENTIFIED BY '%s';
CREATE USER IF NOT EXISTS %s IDENTIFIED BY '%[2]s';
GRANT ALL ON *.* TO %[3]s WITH GRANT OPTION;
`, SQLUser, SQLPassword, SQLAdmin)
	port := strconv.Itoa(s.Port)
	return []string{
		"--bind-address=127.0.0.1", "--port=" + port, "--server-id=" + port, "--socket=" + filepath.Join(home.dir, "socket"),
		"--init-file=" + home.write("init.sql", users),
		"--max-connect-errors=1000000", // the proxies cut handshakes short
	}
}
