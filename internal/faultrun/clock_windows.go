package faultrun

import "time"

// now only lets the package compile: Windows cannot freeze a process.
func now() time.Duration { return time.Duration(time.Now().UnixNano()) }
