package doctor

import (
	"context"
	"database/sql"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/holdfast-lock/holdfast/internal/sql/sqldialect"
)

// sqlCheck is one setting of a server.
type sqlCheck struct {
	name                string
	detect              func(context.Context, *sql.DB) (bool, error)
	status              Status
	okDetail, badDetail string
	mend                string
}

const (
	roleCheck         = "role"
	commitsAreDurable = "commits are on disk before they are acknowledged"
	commitsMayBeLost  = "a crash can lose a grant that was acknowledged, and give its name to a second holder"
	isReadOnly        = "the server is read-only"
)

var sqlChecks = map[sqldialect.Dialect][]sqlCheck{
	sqldialect.Postgres: {
		{
			roleCheck, findsRow("SELECT 1 WHERE current_setting('transaction_read_only') = 'on'"),
			Failed, "the server takes writes", isReadOnly, "connect to the primary",
		},
		{
			"durability", findsRow("SELECT 1 WHERE 'off' IN (current_setting('fsync'), current_setting('synchronous_commit'))"),
			Failed, commitsAreDurable, commitsMayBeLost, "turn fsync on, and synchronous_commit at least for this user",
		},
		{
			"replication", standbyMayLag,
			Warning, "commits wait for every standby that is known",
			"commits do not wait for every standby: promoting one that lags can give a name to a second holder",
			"promote only the standby that has the most, or wait for all: synchronous_standby_names = 'FIRST 2 (s1, s2)'",
		},
		{
			"isolation", findsRow("SELECT 1 WHERE current_setting('transaction_isolation') <> 'read committed'"),
			Warning, "statements run at READ COMMITTED", "statements do not run at READ COMMITTED, so each lock takes two more round trips",
			"set default_transaction_isolation to 'read committed' for this user",
		},
	},
	sqldialect.MySQL: {
		{roleCheck, findsRow("SELECT 1 FROM DUAL WHERE @@read_only"), Failed, "the server takes writes", isReadOnly, "connect to the primary"},
		{
			// After a crash, the server rolls back what its binary log has lost.
			"durability", findsRow("SELECT 1 FROM DUAL WHERE @@innodb_flush_log_at_trx_commit IN (0, 2) OR @@log_bin AND @@sync_binlog <> 1"),
			Failed, commitsAreDurable, commitsMayBeLost, "set innodb_flush_log_at_trx_commit to 1 and, with a binary log, sync_binlog to 1",
		},
		{
			// Seeing the replicas themselves takes the PROCESS privilege.
			"replication", findsRow("SELECT 1 FROM information_schema.processlist WHERE command LIKE 'Binlog Dump%'"),
			Warning, "this user sees no replica", "a replica follows: unless it is semi-synchronous, promoting it can give a name to a second holder",
			"promote only a semi-synchronous replica that has every commit",
		},
		{
			"binary log", findsRow("SELECT 1 FROM DUAL WHERE @@log_bin AND @@binlog_format = 'STATEMENT'"),
			Warning, "no replica has to work out the rows for itself", "the binary log holds statements, so a replica's rows may differ from the primary's",
			"set binlog_format to ROW or MIXED",
		},
	},
}

func findsRow(query string) func(context.Context, *sql.DB) (bool, error) {
	return func(ctx context.Context, db *sql.DB) (found bool, err error) {
		err = sqldialect.Each(ctx, db, query, nil, func(*sql.Rows) error { found = true; return nil })
		return found, err
	}
}

// standbyMayLag reads the setting, since an ordinary user is not shown which standbys are synchronous.
func standbyMayLag(ctx context.Context, db *sql.DB) (bool, error) {
	var setting, commit string
	var standbys []string
	const query = "SELECT current_setting('synchronous_standby_names'), current_setting('synchronous_commit'), application_name " +
		"FROM (SELECT) AS one LEFT JOIN pg_stat_replication ON true"
	err := sqldialect.Each(ctx, db, query, nil, func(rows *sql.Rows) error {
		var standby sql.NullString
		err := rows.Scan(&setting, &commit, &standby)
		if standby.Valid {
			standbys = append(standbys, standby.String)
		}
		return err
	})
	if commit == "local" {
		setting = ""
	}
	return !waitsForAll(setting, standbys), err
}

var standbyList = regexp.MustCompile(`^\s*(?:first|any)?\s*(\d+)\s*\((.*)\)\s*$`)

// waitsForAll reports whether synchronous_standby_names makes a commit wait for each standby
// that it lists or that is connected. A plain list, such as "s1, s2", waits for only one.
func waitsForAll(setting string, connected []string) bool {
	count, list := 1, strings.ToLower(setting)
	if match := standbyList.FindStringSubmatch(list); match != nil {
		count, _ = strconv.Atoi(match[1])
		list = match[2]
	}
	var listed []string
	for name := range strings.SplitSeq(list, ",") {
		if name = strings.Trim(strings.TrimSpace(name), `"`); name != "" {
			listed = append(listed, name)
		}
	}
	unlisted := func(name string) bool {
		return !slices.Contains(listed, "*") && !slices.Contains(listed, strings.ToLower(name))
	}
	return count >= max(len(listed), len(connected)) && !slices.ContainsFunc(connected, unlisted)
}
