package sqlstore

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestServersThatCannotOrderTicketsAreRefused(t *testing.T) {
	for version, fit := range map[string]bool{
		"8.0.36": true, "9.1.0-commercial": true, "10.11.6-MariaDB-0+deb12u1": true, "5.5.5-10.2.4-MariaDB": true,
		"5.7.44-log": false, "10.1.48-MariaDB": false, "8.0.11-TiDB-v7.5.0": false,
	} {
		require.Equal(t, fit, unfit(MySQL, version, map[string]string{"wsrep_on": "OFF"}) == "", version)
	}
	require.NotEmpty(t, unfit(MySQL, "11.4.2-MariaDB", map[string]string{"wsrep_on": "ON"}))
	require.NotEmpty(t, unfit(MySQL, "8.4.0", map[string]string{"group_replication_single_primary_mode": "OFF"}))
	require.NotEmpty(t, unfit(Postgres, "PostgreSQL 11.2-YB-2.20.1.0-b0", nil))
	require.Empty(t, unfit(Postgres, "PostgreSQL 15.18", nil))
}
