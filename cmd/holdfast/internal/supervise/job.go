// Package supervise runs a command under a lock, and has it gone before the
// lease ends.
//
// Two processes share the work, so that either can be killed or frozen. The
// holder takes and renews the lock. Its child, lease-guard (the guard, for
// short, which has nothing to do with fences), starts the command and
// knows only a deadline, which the holder keeps moving. When the deadline nears,
// the holder says so or the holder is gone, the guard sends TERM and then KILL.
// If the guard dies or hangs, the holder sends KILL itself. The lock is released
// only when no process of the command is left, unless the job spares them.
package supervise

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os/exec"
	"strings"
	"time"

	"github.com/holdfast-lock/holdfast"
)

// Forever is the [Job.Wait] of a job that waits as long as it takes.
const Forever time.Duration = -1

// The exit codes of shells.
const (
	codeCannotRun = 126
	codeNotFound  = 127
	codeSignal    = 128 // plus the signal's number
)

// Job is a command and the lock that it needs.
type Job struct {
	// Open returns the client, which Run closes.
	Open    func(context.Context) (*holdfast.Client, error)
	Name    string
	Options []holdfast.Option
	// Wait is how long to wait for a busy lock, or [Forever].
	Wait time.Duration
	// Waiting, if set, is called when the wait begins.
	Waiting func()
	// Command is the program and its arguments.
	Command []string
	// Grace is the time from TERM to KILL, as far as the lease allows.
	Grace time.Duration
	// LeaveRunning spares the processes that outlive the command, once that has exited.
	LeaveRunning bool
	// StoppedLeftovers, if set, is called if such processes were stopped.
	StoppedLeftovers func()
	// Logger is told of trouble that does not change the outcome.
	Logger *slog.Logger
}

// CommandError is a command that could not start, or that was killed for a
// reason other than its lease.
type CommandError struct {
	// Code is the exit code that a shell would give.
	Code int
	Err  error
}

func (e *CommandError) Error() string { return e.Err.Error() }
func (e *CommandError) Unwrap() error { return e.Err }

func startError(program string, cause error) error {
	code := codeCannotRun
	if errors.Is(cause, exec.ErrNotFound) || errors.Is(cause, fs.ErrNotExist) {
		code = codeNotFound
	}
	for errors.Unwrap(cause) != nil { // the wrappers repeat the name
		cause = errors.Unwrap(cause)
	}
	return &CommandError{code, fmt.Errorf("cannot run %q: %w", program, cause)}
}

// findProgram comes before the lock, so that a typo costs no wait and no AtLeast time.
func (j Job) findProgram() (string, error) {
	path, err := exec.LookPath(j.Command[0])
	if err != nil && !errors.Is(err, exec.ErrDot) { // the user's own PATH asks for it
		err = startError(j.Command[0], err)
		if strings.Contains(j.Command[0], " ") {
			err = fmt.Errorf("%w; no shell reads the command, so give its words apart, or use sh -c", err)
		}
		return "", err
	}
	return path, nil
}
