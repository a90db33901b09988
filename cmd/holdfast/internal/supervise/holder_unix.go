//go:build unix

package supervise

import (
	"context"
	"errors"
	"fmt"
	"os"
	"syscall"
	"time"

	"github.com/holdfast-lock/holdfast"
	"github.com/holdfast-lock/holdfast/internal/hostclock"
	"github.com/holdfast-lock/holdfast/internal/loss"
)

// killTimeout is how long the holder waits for KILL to work once the guard is gone.
const killTimeout = 10 * time.Second

var (
	errOverdue   = fmt.Errorf("%w: the lease was about to end, at its at-most time or for want of a renewal", holdfast.ErrLost)
	errGuardDied = errors.New("the guard process died, so the command was killed")
	errSurvivors = errors.New("some of the command's processes could not be killed and may still run")
)

// holder is the process that has the lease.
type holder struct {
	job      Job
	signals  chan os.Signal
	guard    *pipe[instruction, report]
	guardPID int // zero once it is reaped

	lease    *holdfast.Lease
	until    time.Time // the end of the lease that deadline was planned for
	deadline deadline

	command          processTree
	terminal         *terminal
	interruptedByKey bool
}

// supervise runs the command, and returns when all its processes are gone.
func (h *holder) supervise(path string) (code int, err error) {
	h.terminal = openTerminal()
	defer func() { h.terminal.close(err != nil || code > codeSignal) }()
	// The lease may end sooner than a write that is under way had reckoned.
	defer context.AfterFunc(h.lease.Context(), func() { _ = h.guard.socket.SetWriteDeadline(time.Now().Add(pollInterval)) })()
	for lost := h.lease.Context().Done(); ; {
		select {
		case r, open := <-h.guard.inbox:
			switch {
			case !open && h.lease.Context().Err() != nil:
				return 0, h.killCommand(h.lossError())
			case !open:
				return 0, h.killCommand(&CommandError{codeSignal + int(syscall.SIGKILL), errGuardDied})
			case r.Kind == ready:
				h.start(path)
			case r.Kind == started:
				h.command.leader = r.PID
			case r.Kind == suspended:
				h.terminal.follow(h.command, r.Status.StopSignal())
			case r.Kind == notStarted:
				return 0, startError(h.job.Command[0], r.Errno)
			default:
				return h.finish(r)
			}
		case s := <-h.signals:
			if h.deadline == (deadline{}) {
				return codeSignal + int(s.(syscall.Signal)), nil
			}
			h.terminal.forwarded(s)
			h.instruct(instruction{Signal: s.(syscall.Signal)})
		case <-lost:
			lost = nil
			h.instruct(instruction{Stop: true})
		case <-time.After(h.deadline.nextPoll(hostclock.Now())):
		}
		// This follows every event, since a stream of them keeps the timer from firing.
		if time.Now().After(h.end()) { // the guard should have finished by now
			return 0, h.killCommand(h.lossError())
		}
		if h.deadline != (deadline{}) && h.replan() {
			h.instruct(instruction{Deadline: h.deadline})
		}
	}
}

// instruct gives up when the lease ends. A guard that hangs lets its socket fill, and
// the holder must then be free to kill the command.
func (h *holder) instruct(o instruction) {
	_ = h.guard.socket.SetWriteDeadline(h.end()) // fails only once the socket is closed
	h.guard.send(o)
}

func (h *holder) start(path string) {
	if h.lease.Context().Err() != nil {
		h.instruct(instruction{Stop: true})
		return
	}
	h.terminal.relay(h.signals)
	h.replan()
	h.instruct(instruction{Deadline: h.deadline, Start: &launch{
		Path: path, Args: h.job.Command, Env: environment(h.lease), Grace: h.job.Grace, Foreground: h.terminal.belongsToCommand(),
		LeaveRunning: h.job.LeaveRunning,
	}})
}

// end is when the command must be gone. A lost lease's Until is in the past at
// once, which would leave no grace. The last Until that the holder saw will not
// do either: the trust may have been cut short just before the loss.
func (h *holder) end() time.Time {
	until := h.lease.Until()
	if ctx := h.lease.Context(); ctx.Err() != nil {
		if lost, ok := errors.AsType[*loss.Error](context.Cause(ctx)); ok {
			return lost.TrustedUntil
		}
	}
	return until
}

// replan reports whether the deadline has moved, which it can do either way.
func (h *holder) replan() bool {
	until := h.end()
	if until.Equal(h.until) {
		return false
	}
	now := hostclock.Now() // first, so that a pause between the two readings errs early
	h.until, h.deadline = until, plan(now, time.Until(until), h.job.Grace)
	return true
}

func (h *holder) finish(r report) (int, error) {
	if r.StoppedLeftovers && h.job.StoppedLeftovers != nil {
		h.job.StoppedLeftovers()
	}
	switch {
	case r.Overdue || h.lease.Context().Err() != nil:
		return 0, h.lossError()
	case r.Status.Signaled():
		h.interruptedByKey = h.terminal.sentKey(r.Status.Signal())
		return codeSignal + int(r.Status.Signal()), nil
	default:
		return r.Status.ExitStatus(), nil
	}
}

func (h *holder) lossError() error {
	cause := errOverdue
	if ctx := h.lease.Context(); ctx.Err() != nil {
		cause = context.Cause(ctx)
	}
	return fmt.Errorf("lock %q: %w; the command is stopped", h.job.Name, cause)
}

// killCommand does the work of a guard that cannot, and returns cause.
func (h *holder) killCommand(cause error) error {
	// If the guard finished while the holder was frozen, the group's ID may be another's by now.
	if !h.stopGuard() && !h.command.kill(killTimeout) {
		return errors.Join(cause, errSurvivors)
	}
	return cause
}
