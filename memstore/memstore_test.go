package memstore_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/holdfast-lock/holdfast"
	"github.com/holdfast-lock/holdfast/memstore"
	"github.com/holdfast-lock/holdfast/store/storetest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestStore(t *testing.T) {
	locks := memstore.New()
	storetest.Run(t, storetest.Harness{
		Connect: func(*testing.T) storetest.Conn {
			s := locks.Connect()
			return storetest.Conn{Store: s, Freeze: s.Freeze, Heal: s.Heal}
		},
		Leftovers: func(t *testing.T, marker string) (names []string) {
			for entry, err := range locks.List(t.Context(), marker) {
				require.NoError(t, err)
				names = append(names, entry.Name)
			}
			return names
		},
	})
}

func TestExpireIsNoticedAtTheNextRenewal(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := memstore.New()
		locks := holdfast.New(s)
		defer locks.Close()
		lease, err := locks.Lock(t.Context(), "x")
		require.NoError(t, err)
		started := time.Now()
		s.Expire("x")
		<-lease.Context().Done()
		require.Equal(t, 10*time.Second, time.Since(started))
		require.ErrorIs(t, context.Cause(lease.Context()), holdfast.ErrLost)
	})
}
