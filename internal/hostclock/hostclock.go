// Package hostclock reads a clock that all processes of a host share and that
// never steps. Go's own monotonic readings cannot leave their process.
package hostclock
