// Package interrupt makes calls into drivers that ignore contexts return when
// their context ends.
package interrupt

import (
	"context"
	"time"
)

// closeWait is how long a Close waits for goroutines that it has told to stop.
const closeWait = time.Second

// WaitBriefly calls wait, and returns when it does or after a second. It bounds a
// Close: a goroutine that is stuck in a driver ends with the driver's own timeout.
func WaitBriefly(wait func()) {
	ctx, cancel := context.WithTimeout(context.Background(), closeWait)
	defer cancel()
	_, _ = Call(ctx, func() (struct{}, error) {
		wait()
		return struct{}{}, nil
	})
}

// Call returns f's result, or ctx's error if ctx ends first. In that case f
// runs on until its driver gives up, and its result is dropped.
func Call[T any](ctx context.Context, f func() (T, error)) (T, error) {
	return CallOn(ctx, nil, f)
}

// CallOn is [Call], but if a goroutine is waiting to receive from idle, f runs there.
func CallOn[T any](ctx context.Context, idle chan<- func(), f func() (T, error)) (T, error) {
	var zero T
	if err := ctx.Err(); err != nil {
		return zero, err
	}
	type result struct {
		value T
		err   error
	}
	done := make(chan result, 1)
	run := func() {
		value, err := f()
		done <- result{value, err}
	}
	select {
	case idle <- run:
	default:
		go run()
	}
	select {
	case r := <-done:
		return r.value, r.err
	case <-ctx.Done():
		return zero, ctx.Err()
	}
}
