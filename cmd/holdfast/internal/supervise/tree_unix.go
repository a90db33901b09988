//go:build unix

package supervise

import (
	"errors"
	"os"
	"os/signal"
	"syscall"
	"time"
)

var standardFiles = []uintptr{0, 1, 2}

// catch asks for the signals that are passed on to the command. One that is
// ignored, as under nohup, stays so.
func catch(signals chan<- os.Signal) {
	for _, s := range []os.Signal{syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM, syscall.SIGUSR1, syscall.SIGUSR2} {
		if !signal.Ignored(s) {
			signal.Notify(signals, s)
		}
	}
}

// processTree is a command's processes: the group that it leads and, where the
// system can tell, its descendants in other groups. Signals have no error,
// because what counts is whether the processes are gone.
type processTree struct {
	leader int // zero if the command is not known to have started
}

func (f processTree) signal(signals ...syscall.Signal) {
	for _, s := range signals {
		f.signalGroup(s)
	}
	for _, pid := range descendantsOutside(f.leader) {
		for _, s := range signals {
			_ = syscall.Kill(pid, s)
		}
	}
}

func (f processTree) signalGroup(s syscall.Signal) {
	if f.leader != 0 {
		_ = syscall.Kill(-f.leader, s)
	}
}

// forward sends to the group what a terminal or a service manager would. The
// user signals mean something only to the program itself, and would kill its helpers.
func (f processTree) forward(s syscall.Signal) {
	if s == syscall.SIGUSR1 || s == syscall.SIGUSR2 {
		_ = syscall.Kill(f.leader, s)
	} else {
		f.signalGroup(s)
	}
}

func (f processTree) groupIsEmpty() bool {
	return f.leader == 0 || errors.Is(syscall.Kill(-f.leader, 0), syscall.ESRCH)
}

// kill sends KILL until the tree is gone, and reports whether that came in time.
func (f processTree) kill(timeout time.Duration) bool {
	for giveUp := time.Now().Add(timeout); time.Now().Before(giveUp); time.Sleep(exitPollInterval) {
		f.signal(syscall.SIGKILL)
		reap(func(int, syscall.WaitStatus) {})
		if f.groupIsEmpty() && len(descendantsOutside(f.leader)) == 0 {
			return true
		}
	}
	return false
}

// reap tells changed of every child that has ended or stopped, and reports
// whether this process is now childless.
func reap(changed func(pid int, status syscall.WaitStatus)) bool {
	for {
		var status syscall.WaitStatus
		pid, err := syscall.Wait4(-1, &status, syscall.WNOHANG|syscall.WUNTRACED, nil)
		if pid <= 0 {
			return errors.Is(err, syscall.ECHILD)
		}
		changed(pid, status)
	}
}
