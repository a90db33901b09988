package testserver

import "errors"

// replication is the SQL with which one kind of server is failed over.
type replication struct {
	// position asks a primary how far its log goes, and reached asks a standby whether it has got there.
	position, reached string
	promote           []string
}

var (
	postgresReplication = replication{
		"SELECT pg_current_wal_flush_lsn()::text", "SELECT pg_last_wal_replay_lsn() >= $1::pg_lsn", []string{"SELECT pg_promote()"},
	}
	mariaDBReplication = replication{
		"SELECT @@gtid_binlog_pos", "SELECT MASTER_GTID_WAIT(?, 1) = 0", []string{"STOP SLAVE", "RESET SLAVE ALL", "SET GLOBAL read_only = 0"},
	}
	mySQLReplication = replication{
		"SELECT @@gtid_executed", "SELECT WAIT_FOR_EXECUTED_GTID_SET(?, 1) = 0", []string{"STOP REPLICA", "RESET REPLICA ALL", "SET GLOBAL read_only = 0"},
	}
)

// NewStandby starts a server that follows s asynchronously. s is PostgreSQL, MariaDB with
// [BinaryLog], or MySQL with [GTIDs].
func (s *SQLServer) NewStandby() *SQLServer {
	standby := s.standby()
	s.AwaitStandby(standby)
	return standby
}

func (s *SQLServer) sibling() *SQLServer {
	sibling := newSQLServer(s.t, s.scheme, s.admin)
	sibling.databases = s.databases
	return sibling
}

// AwaitStandby returns once standby has all that s has committed so far.
func (s *SQLServer) AwaitStandby(standby *SQLServer) {
	s.t.Helper()
	var goal string
	s.check(s.scan(&goal, s.replication.position))
	Await(s.t, "the standby to catch up", func() error {
		var done bool
		if err := standby.scan(&done, s.replication.reached, goal); err != nil || done {
			return err
		}
		return errors.New("it is behind " + goal)
	})
}

// Promote makes a standby a primary, with whatever it has received.
func (s *SQLServer) Promote() {
	s.t.Helper()
	s.Exec(s.replication.promote...)
}

// Demote makes a primary refuse the writes of [SQLUser], on open connections too.
func (s *SQLServer) Demote() {
	s.t.Helper()
	if s.scheme == "mysql" {
		s.Exec("SET GLOBAL read_only = 1")
		return
	}
	s.Exec("ALTER SYSTEM SET default_transaction_read_only = on", "SELECT pg_reload_conf()")
	Await(s.t, "the server to be read-only", func() error {
		var readOnly bool
		if err := s.scan(&readOnly, "SELECT current_setting('transaction_read_only')::boolean"); err != nil || readOnly {
			return err
		}
		return errors.New("it takes writes")
	})
}
