package redisio

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

// healthyTransport has only what a pool calls.
type healthyTransport struct{ transport }

func (healthyTransport) take() bool { return true }
func (healthyTransport) rest() bool { return true }
func (healthyTransport) close()     {}

func TestWhoWaitsForAConnectionThatIsInUse(t *testing.T) {
	type getter func(*pool, context.Context) (*conn, error)
	const roundTrip = borrowWait / 5
	for name, test := range map[string]struct {
		first, second getter
		used, waits   time.Duration
		shared        bool
	}{
		"a call after a call":           {(*pool).get, (*pool).get, roundTrip, 0, false},
		"a call after a heartbeat":      {(*pool).borrow, (*pool).get, roundTrip, roundTrip, true},
		"a call after a hung heartbeat": {(*pool).borrow, (*pool).get, time.Second, borrowWait, false},
		"a heartbeat after a call":      {(*pool).get, (*pool).borrow, roundTrip, roundTrip, true},
		"a heartbeat after a hung call": {(*pool).get, (*pool).borrow, time.Second, borrowWait, false},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				p := newPool(1, func(context.Context) (*conn, error) { return &conn{transport: healthyTransport{}}, nil })
				defer p.close()
				must := func(get getter) *conn {
					c, err := get(p, t.Context())
					require.NoError(t, err)
					return c
				}
				p.put(must((*pool).borrow))

				first, began := must(test.first), time.Now()
				defer time.AfterFunc(test.used, func() { p.put(first) }).Stop()
				second := must(test.second)
				require.Equal(t, test.waits, time.Since(began))
				require.Equal(t, test.shared, first == second)
			})
		})
	}
}
