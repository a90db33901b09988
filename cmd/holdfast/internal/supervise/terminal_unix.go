//go:build unix

package supervise

import (
	"os"
	"os/signal"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
	"golang.org/x/term"
)

// signalDelay is ample for a signal that a process sends itself to take effect.
const signalDelay = 100 * time.Millisecond

// terminal makes a command in a group of its own behave as part of the shell's job.
//
// Only one group can read a terminal. A command that has it as both input and
// output gets it from the start. Any other may be part of a pipeline that needs
// it, and gets it when the kernel stops the command for trying to use it.
type terminal struct {
	tty   *os.File // nil if there is no controlling terminal
	group int      // the holder's
	// wanted says that the command should have the terminal whenever the job does.
	wanted bool
	// stopSignal stops the job. Go cannot restore the default action of TSTP
	// once that has been caught.
	stopSignal syscall.Signal
	passedINT  bool
	modes      *term.State // as they were at the start
}

func openTerminal() *terminal {
	tty, err := os.OpenFile("/dev/tty", os.O_RDWR, 0)
	if err != nil {
		return &terminal{}
	}
	group, _ := unix.Getpgid(0) // cannot fail for this process
	t := &terminal{tty: tty, group: group, stopSignal: syscall.SIGTSTP, wanted: foregroundOf(0) != 0 && foregroundOf(1) != 0}
	t.modes, _ = term.GetState(int(tty.Fd())) // nil if it has hung up
	signal.Ignore(syscall.SIGTTOU)            // or taking the terminal back would stop the holder
	return t
}

// relay asks for the terminal's signals if the command will not get them itself.
// It must wait for the start, since any signal before that ends the run.
func (t *terminal) relay(signals chan<- os.Signal) {
	if t.tty != nil && !t.wanted {
		signal.Notify(signals, syscall.SIGTSTP, syscall.SIGWINCH)
		t.stopSignal = syscall.SIGTTIN
	}
}

// foregroundOf returns zero unless fd is the controlling terminal.
func foregroundOf(fd uintptr) int {
	group, err := unix.IoctlGetInt(int(fd), unix.TIOCGPGRP)
	if err != nil {
		return 0
	}
	return group
}

func (t *terminal) foreground() int { return foregroundOf(t.tty.Fd()) }

func (t *terminal) give(group int) {
	_ = unix.IoctlSetPointerInt(int(t.tty.Fd()), unix.TIOCSPGRP, group) // it may have hung up
}

// belongsToCommand reports whether the command should have the terminal now.
func (t *terminal) belongsToCommand() bool { return t.wanted && t.foreground() == t.group }

// follow answers a stop of the command: by lending it the terminal, or else by
// stopping the whole job, so that the shell notices. Nothing renews the lease
// until the job is continued.
func (t *terminal) follow(command processTree, cause syscall.Signal) {
	if t.tty == nil || cause == syscall.SIGSTOP && t.foreground() != command.leader {
		return
	}
	needsTerminal := cause == syscall.SIGTTIN || cause == syscall.SIGTTOU
	t.wanted = t.wanted || needsTerminal
	if !needsTerminal || t.foreground() != t.group {
		if t.foreground() == command.leader {
			t.give(t.group)
		}
		// The kernel drops this signal if there is no shell to continue the job.
		_ = syscall.Kill(0, t.stopSignal)
		time.Sleep(signalDelay)
	}
	if t.belongsToCommand() {
		t.give(command.leader)
	}
	command.signalGroup(syscall.SIGCONT)
}

func (t *terminal) forwarded(s os.Signal) { t.passedINT = t.passedINT || s == syscall.SIGINT }

// sentKey reports whether a command that died of s did so by Ctrl-C.
func (t *terminal) sentKey(s syscall.Signal) bool {
	return s == syscall.SIGINT && !t.passedINT && t.isAbandoned()
}

// isAbandoned reports whether the terminal belongs to a group that has ended.
func (t *terminal) isAbandoned() bool {
	return t.tty != nil && t.foreground() > 1 && processTree{leader: t.foreground()}.groupIsEmpty()
}

// close takes the terminal back. A command that was killed may have left it raw.
func (t *terminal) close(killed bool) {
	if t.isAbandoned() {
		t.give(t.group)
		if killed && t.modes != nil {
			_ = term.Restore(int(t.tty.Fd()), t.modes)
		}
	}
	if t.tty != nil {
		_ = t.tty.Close()
	}
}

// interruptShell gives the job the Ctrl-C that only the command got, and dies of
// it. A script or a loop would otherwise go on to its next line.
func interruptShell() {
	if session, _ := unix.Getsid(0); session == os.Getpid() {
		return // there is no shell
	}
	signal.Reset(syscall.SIGINT)
	_ = syscall.Kill(0, syscall.SIGINT)
	time.Sleep(signalDelay)
}
