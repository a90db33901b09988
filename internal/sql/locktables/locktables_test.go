package locktables

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-lock/holdfast/internal/sql/sqldialect"
)

func TestServersThatCannotOrderTicketsAreRefused(t *testing.T) {
	for version, fit := range map[string]bool{
		"8.0.36": true, "9.1.0-commercial": true, "10.11.6-MariaDB-0+deb12u1": true, "5.5.5-10.2.4-MariaDB": true,
		"5.7.44-log": false, "10.1.48-MariaDB": false,
	} {
		require.Equal(t, fit, checkServer(sqldialect.Server{Dialect: sqldialect.MySQL, Version: version}) == nil, version)
	}
	require.Error(t, checkServer(sqldialect.Server{Dialect: sqldialect.Postgres, Version: "PostgreSQL 11.2-YB-2.20.1.0-b0"}))
	require.NoError(t, checkServer(sqldialect.Server{Dialect: sqldialect.Postgres, Version: "PostgreSQL 15.18"}))
}
