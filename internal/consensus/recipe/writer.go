package recipe

import (
	"context"
	"sync"
	"time"

	"github.com/holdfast-lock/holdfast/internal/batch"
)

// Write is one caller's part of a transaction. A backend embeds it beside its operations.
type Write struct {
	// Joins is the name whose line the write joins, if any.
	Joins string
	// Err is the outcome. It stays nil if the write was never committed.
	Err error
}

func (w *Write) shared() *Write { return w }

type embedsWrite interface {
	comparable
	shared() *Write
}

// Writer commits the writes of many callers in one transaction where it can.
type Writer[W embedsWrite] struct {
	batcher *batch.Batcher[W]
	commit  func(context.Context, []W) (retryAlone []W)
}

// NewWriter returns a Writer that gives commit up to size writes at a time. Commit
// sets their outcomes, and returns those that failed only because another write in
// the transaction did. Each of them is then committed alone.
func NewWriter[W embedsWrite](size int, commit func(context.Context, []W) (retryAlone []W)) *Writer[W] {
	writer := &Writer[W]{commit: commit}
	writer.batcher = batch.New(batch.Config{Size: size, Flights: 4, Enough: 24, Far: 500 * time.Microsecond}, writer.flush)
	return writer
}

// Submit returns the outcome of w, even if that outlasts ctx, or else why w will never be sent.
func (writer *Writer[W]) Submit(ctx context.Context, w W) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if flight, alone := writer.batcher.BeginDirect(); alone {
		defer writer.batcher.EndDirect(flight)
		writer.commit(context.Background(), []W{w})
	} else if inFlight, err := writer.batcher.Do(ctx, w); inFlight != nil {
		<-inFlight
	} else if err != nil {
		return err
	}
	return w.shared().Err
}

// flush commits a second join of one name apart, since it needs a fence of its own.
func (writer *Writer[W]) flush(ctx context.Context, writes []W) {
	if len(writes) == 1 {
		writer.commit(ctx, writes)
		return
	}
	var apart sync.WaitGroup
	defer apart.Wait()
	commitAlone := func(w W) { apart.Go(func() { writer.commit(ctx, []W{w}) }) }
	together, joined := make([]W, 0, len(writes)), make(map[string]bool, len(writes))
	for _, w := range writes {
		if name := w.shared().Joins; name != "" && joined[name] {
			commitAlone(w)
		} else {
			joined[name], together = true, append(together, w)
		}
	}
	for _, w := range writer.commit(ctx, together) {
		commitAlone(w)
	}
}

// Close fails the writes that have not been sent.
func (writer *Writer[W]) Close() { writer.batcher.Close() }
