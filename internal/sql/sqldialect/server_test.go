package sqldialect

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-lock/holdfast/store"
)

func TestServersWhoseRowLocksDoNotKeepOutEveryWriterAreRefused(t *testing.T) {
	for _, s := range []Server{
		{MySQL, "11.4.2-MariaDB", map[string]string{"wsrep_on": "ON"}},
		{MySQL, "8.4.0", map[string]string{"group_replication_single_primary_mode": "OFF"}},
		{MySQL, "8.0.11-TiDB-v7.5.0", nil},
	} {
		require.ErrorIs(t, s.checkSupported(), store.ErrUnsupported)
	}
	require.NoError(t, Server{MySQL, "8.4.0", map[string]string{"wsrep_on": "OFF", "group_replication_single_primary_mode": "ON"}}.checkSupported())
}

func TestADeadlockOnMariaDBsCounterIsRetried(t *testing.T) {
	replies := []error{errors.New("Error 1467 (HY000): Failed to read auto-increment value from storage engine"), nil}
	require.NoError(t, RetryConflicts(t.Context(), func() (err error) {
		err, replies = replies[0], replies[1:]
		return err
	}))
}
