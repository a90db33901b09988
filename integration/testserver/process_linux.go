package testserver

import (
	"os"
	"sync"
	"syscall"

	"github.com/prometheus/procfs"
)

// dieWithParent keeps a test that panics or times out from leaving servers behind.
func dieWithParent(attributes *syscall.SysProcAttr) { attributes.Pdeathsig = syscall.SIGKILL }

// signalChildren reaches those that have left the server's group, as PostgreSQL's backends do.
func signalChildren(server *os.Process, s syscall.Signal) {
	processes, _ := procfs.AllProcs()
	for _, process := range processes {
		if stat, err := process.Stat(); err == nil && stat.PPID == server.Pid {
			_ = syscall.Kill(stat.PID, s) // it may have exited
		}
	}
}

// Package os forks once without taking ForkLock, at its first use of a process, to
// learn whether the kernel has pidfds. finishPidfdCheck gets that fork over with.
var finishPidfdCheck = sync.OnceFunc(func() {
	if self, err := os.FindProcess(os.Getpid()); err == nil {
		_ = self.Release()
	}
})

// holdOffForks keeps this process from starting another until resume is called.
func holdOffForks() (resume func()) {
	finishPidfdCheck()
	syscall.ForkLock.RLock()
	return syscall.ForkLock.RUnlock
}
