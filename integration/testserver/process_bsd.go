//go:build unix && !linux

package testserver

import (
	"os"
	"syscall"
)

// dieWithParent does nothing: only Linux has a parent-death signal.
func dieWithParent(*syscall.SysProcAttr) {}

// signalChildren does nothing: there is no /proc to find them in.
func signalChildren(*os.Process, syscall.Signal) {}

// holdOffForks does nothing: net.Listen may take syscall.ForkLock itself here, and would deadlock.
func holdOffForks() (resume func()) { return func() {} }
