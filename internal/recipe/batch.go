package recipe

import (
	"context"
	"sync"

	"github.com/holdfast-lock/holdfast/internal/batch"
)

// Write is one caller's part of a transaction.
type Write interface {
	comparable
	// Joins returns the name whose line the write joins, if any.
	Joins() string
}

// Flush commits writes in one transaction where it can. Commit returns those
// that failed only because of their company, and each of them is then committed
// alone. So is a second join of one name, which needs a fence of its own.
func Flush[W Write](writes []W, commit func([]W) (innocent []W)) {
	if len(writes) == 1 {
		commit(writes)
		return
	}
	var alone sync.WaitGroup
	defer alone.Wait()
	together, joined := make([]W, 0, len(writes)), make(map[string]bool, len(writes))
	for _, w := range writes {
		if name := w.Joins(); name != "" && joined[name] {
			alone.Go(func() { commit([]W{w}) })
		} else {
			joined[name], together = true, append(together, w)
		}
	}
	for _, w := range commit(together) {
		alone.Go(func() { commit([]W{w}) })
	}
}

// Submit returns nil once w has been flushed, even if that outlasts ctx, and an
// error only if it never will be.
func Submit[W Write](ctx context.Context, batcher *batch.Batcher[W], w W) error {
	inFlight, err := batcher.Do(ctx, w)
	if inFlight == nil {
		return err
	}
	<-inFlight
	return nil
}
