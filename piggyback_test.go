package holdfast_test

import (
	"context"
	"errors"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-lock/holdfast"
	"github.com/holdfast-lock/holdfast/internal/piggyback"
	"github.com/holdfast-lock/holdfast/store"
)

// slowWrite is an Access whose first write ends with what it receives from outcome.
type slowWrite struct {
	outcome chan error
	written bool
}

func (*slowWrite) Acquire(ctx context.Context, s store.Store, c *store.Claim) (store.State, error) {
	return s.Acquire(ctx, c)
}

func (a *slowWrite) HasWrite() bool { return !a.written }

func (a *slowWrite) Write(context.Context, int, time.Duration, error) (bool, error) {
	a.written = true
	return false, <-a.outcome
}

// After a failed write, an Access has values that were never stored. A caller that
// went on from those would write them after all.
func TestAGrantIsKeptThroughAWriteOnlyIfThatSucceeds(t *testing.T) {
	for name, outcome := range map[string]error{"succeeds": nil, "fails": errors.New("refused")} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				const combined = 4
				p, outcomes := w.process(), make(chan error)
				factory := &piggyback.Factory{New: func(string) piggyback.Access { return &slowWrite{outcome: outcomes} }}
				var calls sync.WaitGroup
				var used []piggyback.Access
				call := func() {
					calls.Go(func() {
						_ = piggyback.Do(w.ctx, p.Client, []string{"k"}, factory, func(ctx context.Context) error {
							used = append(used, piggyback.GrantOf(holdfast.LeaseFrom(ctx), "k").Access)
							return nil
						}, []holdfast.Option(nil)) // a call that fails is missing from used
					})
					synctest.Wait()
				}
				gate := w.lock(p, "k")
				for range combined {
					call()
				}
				w.unlock(gate)
				call() // during their write
				outcomes <- outcome
				close(outcomes)
				calls.Wait()

				require.Len(t, used, combined+1)
				require.Same(t, used[0], used[combined-1])
				require.Equal(t, outcome == nil, used[combined] == used[0])
			})
		})
	}
}
