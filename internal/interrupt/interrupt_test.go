package interrupt_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-lock/holdfast/internal/interrupt"
)

func TestCallReturnsWhenItsContextEnds(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	_, err := interrupt.Call(ctx, func() (int, error) {
		cancel()
		<-t.Context().Done()
		return 1, nil
	})
	require.ErrorIs(t, err, context.Canceled)
}

func TestEitherEndsWithEachOfItsCauses(t *testing.T) {
	for cause := range 3 {
		for _, joinFirst := range []bool{false, true} {
			main, endMain := context.WithCancel(t.Context())
			other, endOther := context.WithCancel(t.Context())
			either := interrupt.NewEither(main, other)
			require.NoError(t, either.Err())
			var child context.Context = either
			if joinFirst {
				var cancel context.CancelFunc
				child, cancel = context.WithCancel(either)
				defer cancel()
			}
			[]func(){endMain, endOther, either.Stop}[cause]()
			require.ErrorIs(t, either.Err(), context.Canceled)
			<-child.Done()
		}
	}
}
