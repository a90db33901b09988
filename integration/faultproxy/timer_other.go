//go:build !linux

package faultproxy

import "time"

// preciseTimer is Go's own timer. Only Linux needs another.
type preciseTimer struct{}

func newPreciseTimer() (*preciseTimer, error) { return new(preciseTimer), nil }

func (*preciseTimer) sleep(d time.Duration) { time.Sleep(d) }

func (*preciseTimer) close() {}
