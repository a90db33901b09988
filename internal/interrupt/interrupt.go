// Package interrupt makes calls into drivers that ignore contexts return when
// their context ends.
package interrupt

import "context"

// Call returns f's result, or ctx's error if ctx ends first. In that case f
// runs on until its driver gives up, and its result is dropped.
func Call[T any](ctx context.Context, f func() (T, error)) (T, error) {
	var zero T
	if err := ctx.Err(); err != nil {
		return zero, err
	}
	type result struct {
		value T
		err   error
	}
	done := make(chan result, 1)
	go func() {
		value, err := f()
		done <- result{value, err}
	}()
	select {
	case r := <-done:
		return r.value, r.err
	case <-ctx.Done():
		return zero, ctx.Err()
	}
}
