//go:build unix

package faultrun

import (
	"time"

	"golang.org/x/sys/unix"
)

// now reads a clock that all processes share and that never steps.
func now() time.Duration {
	var t unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &t) // this clock always exists
	return time.Duration(t.Nano())
}
