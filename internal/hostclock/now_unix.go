//go:build unix

package hostclock

import (
	"time"

	"golang.org/x/sys/unix"
)

// Now returns the time since some fixed moment, such as the boot.
func Now() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &now) // fails only for an unknown clock
	return time.Duration(now.Nano())
}
