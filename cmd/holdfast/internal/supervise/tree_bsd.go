//go:build unix && !linux

package supervise

import (
	"os"
	"syscall"
)

// These systems do not follow a process that leaves the command's group.

func ownProgram() (string, error)        { return os.Executable() }
func adoptOrphans()                      {}
func dieWithParent(*syscall.SysProcAttr) {}
func descendantsOutside(int) []int       { return nil }
