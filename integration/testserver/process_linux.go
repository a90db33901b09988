package testserver

import (
	"os"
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

// holdOffForks keeps this process from starting another until resume is called.
func holdOffForks() (resume func()) {
	syscall.ForkLock.RLock()
	return syscall.ForkLock.RUnlock
}
