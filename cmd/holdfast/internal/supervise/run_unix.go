//go:build unix

package supervise

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/holdfast-lock/holdfast"
)

// Run takes the job's lock, runs its command on this process's standard files,
// and returns the command's exit code. ctx bounds only the wait for the lock.
// The error matches [holdfast.ErrLost] if the command was stopped for the lease's
// sake, or if the lease did not last.
//
// Run takes over the process's signals and children, so it is a program's last act.
func Run(ctx context.Context, job Job) (int, error) {
	// This process mostly sleeps. More threads would only wake each other, which adds up over many runs.
	runtime.GOMAXPROCS(1)
	path, err := job.findProgram()
	if err != nil {
		return 0, err
	}
	h := &holder{job: job, signals: make(chan os.Signal, 16)}
	catch(h.signals)
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE) // a warning to a closed stderr must not be fatal
	// The guard starts up while the store is being asked.
	if err := h.startGuard(); err != nil {
		return 0, &CommandError{codeCannotRun, fmt.Errorf("cannot start the guard process: %w", err)}
	}
	code, err := h.runLocked(ctx, path)
	h.stopGuard()
	if h.interruptedByKey {
		interruptShell()
	}
	return code, err
}

func (h *holder) runLocked(ctx context.Context, path string) (int, error) {
	ctx, caught := h.untilSignal(ctx)
	locks, err := h.job.Open(ctx)
	if err == nil {
		defer locks.Close() // a claim that it cannot release expires
		h.lease, err = h.job.acquire(ctx, locks)
	}
	if s := caught(); s != 0 {
		return codeSignal + int(s), nil
	}
	if err != nil {
		return 0, err
	}

	code, err := h.supervise(path)
	// After any other failure of Unlock the work was safe, and the lock expires.
	if unlockErr := h.job.release(locks, h.lease); errors.Is(unlockErr, holdfast.ErrLost) && err == nil {
		err = fmt.Errorf("%w; the command had exited with status %d", unlockErr, code)
	} else if errors.Is(unlockErr, holdfast.ErrUnavailable) {
		h.job.Logger.Warn("release failed; the lock will expire", "error", unlockErr)
	}
	return code, err
}

// untilSignal returns a context that the first signal ends, and a function that
// stops listening and returns that signal, if any.
func (h *holder) untilSignal(parent context.Context) (context.Context, func() syscall.Signal) {
	ctx, cancel := context.WithCancel(parent)
	first := make(chan syscall.Signal)
	stop := make(chan struct{})
	go func() {
		defer close(first)
		var s os.Signal
		select {
		case s = <-h.signals:
		case <-stop:
			// A signal may have ended parent before it reached h.signals. Notify
			// waits until it has gone to every channel.
			catch(h.signals)
			if len(h.signals) == 0 {
				return
			}
			s = <-h.signals
		}
		cancel()
		first <- s.(syscall.Signal)
	}()
	return ctx, func() syscall.Signal {
		defer cancel()
		close(stop)
		return <-first
	}
}

// startGuard passes the socket under the number that it has, so that the
// command still inherits whatever the user opened as file 3 and up.
func (h *holder) startGuard() error {
	program, err := ownProgram()
	if err != nil {
		return err
	}
	ends, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM, 0)
	if err != nil {
		return err
	}
	defer syscall.Close(ends[1])
	h.guard = newPipe[instruction, report](ends[0])
	adoptOrphans()
	// In a group of its own, it is spared what is sent to the holder's or the command's.
	h.guardPID, err = syscall.ForkExec(program, []string{guardName, "--" + guardName, strconv.Itoa(ends[1])},
		&syscall.ProcAttr{Env: os.Environ(), Files: standardFiles, Sys: &syscall.SysProcAttr{Setpgid: true}})
	if err != nil {
		h.guard.close()
	}
	return err
}

// stopGuard ends the guard, and reports whether it had finished its work.
func (h *holder) stopGuard() (hadFinished bool) {
	if h.guardPID == 0 {
		return false
	}
	var status syscall.WaitStatus
	_ = syscall.Kill(h.guardPID, syscall.SIGKILL) // an unreaped child's ID is still its own
	_, _ = syscall.Wait4(h.guardPID, &status, 0, nil)
	h.guard.close()
	h.guardPID = 0
	return status.Exited() && status.ExitStatus() == 0
}

// environment is this process's, with the lease's variables in place of any that
// an outer run has set.
func environment(lease *holdfast.Lease) []string {
	const name, fence = "HOLDFAST_NAME=", "HOLDFAST_FENCE="
	inherited := slices.DeleteFunc(os.Environ(), func(variable string) bool {
		return strings.HasPrefix(variable, name) || strings.HasPrefix(variable, fence)
	})
	return append(inherited, name+lease.Name(), fence+strconv.FormatInt(lease.Fence(), 10))
}
