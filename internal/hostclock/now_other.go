//go:build !unix

package hostclock

import "time"

// Now only lets the fault run compile here. It is the wall clock, which may step.
func Now() time.Duration { return time.Duration(time.Now().UnixNano()) }
