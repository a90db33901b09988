//go:build unix

package testserver

import (
	"os"
	"os/exec"
	"syscall"
)

func isolate(cmd *exec.Cmd) {
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{}
	}
	cmd.SysProcAttr.Setpgid = true
	dieWithParent(cmd.SysProcAttr)
}

func kill(p *os.Process)         { _ = syscall.Kill(-p.Pid, syscall.SIGKILL) } // it may have exited
func freeze(p *os.Process) error { return syscall.Kill(-p.Pid, syscall.SIGSTOP) }
func thaw(p *os.Process) error   { return syscall.Kill(-p.Pid, syscall.SIGCONT) }
