//go:build unix

package supervise

import (
	"bufio"
	"errors"
	"math"
	"os"
	"os/signal"
	"runtime"
	"slices"
	"strconv"
	"syscall"
	"time"

	"github.com/holdfast-lock/holdfast/internal/hostclock"
)

const (
	// guardName does not say "holdfast", so that killing that by name spares the guard.
	guardName = "lease-guard"
	// drainTime lets what the command left behind, such as a tee, end by itself.
	drainTime = 100 * time.Millisecond
	// exitPollInterval is how often to look for processes that are being stopped.
	exitPollInterval = 10 * time.Millisecond
	never            = time.Duration(math.MaxInt64)
)

// ServeGuard does the guard's work and exits, if this process was started as a
// guard. A program that calls [Run] must call it first thing in main.
func ServeGuard() {
	if len(os.Args) != 3 || os.Args[1] != "--"+guardName {
		return
	}
	fd, err := strconv.Atoi(os.Args[2])
	if err != nil {
		return
	}
	// The holder passes signals on. These are caught, since the command would inherit "ignore".
	catch(make(chan os.Signal, 1))
	adoptOrphans()
	runtime.LockOSThread() // the command dies with the thread that started it

	holder := newPipe[report, instruction](fd)
	holder.send(report{Kind: ready})
	if first := <-holder.inbox; first.Start != nil {
		g := guard{holder: holder, grace: first.Start.Grace, deadline: first.Deadline, stopAt: never, termSent: never}
		holder.send(g.run(first.Start))
	}
	os.Exit(0)
}

type guard struct {
	holder   *pipe[report, instruction]
	command  processTree
	grace    time.Duration
	deadline deadline

	stopAt   time.Duration // when to send TERM whatever the deadline
	termSent time.Duration
	exited   bool
	outcome  report
}

// run returns the last report.
func (g *guard) run(l *launch) report {
	g.outcome.Kind = finished
	if hostclock.Now() >= g.deadline.Term {
		return report{Kind: finished, Overdue: true}
	}
	children := make(chan os.Signal, 1)
	signal.Notify(children, syscall.SIGCHLD)
	attributes := &syscall.SysProcAttr{Setpgid: true, Foreground: l.Foreground}
	dieWithParent(attributes)
	pid, err := forkExec(l.Path, l.Args, &syscall.ProcAttr{Env: l.Env, Files: standardFiles, Sys: attributes})
	if err != nil {
		errno, _ := errors.AsType[syscall.Errno](err)
		return report{Kind: notStarted, Errno: errno}
	}
	g.command = processTree{leader: pid}
	g.holder.send(report{Kind: started, PID: pid})

	instructions := g.holder.inbox
	for !reap(g.changed) || !g.command.groupIsEmpty() {
		// A command that is being stopped leaves nothing running.
		if l.LeaveRunning && g.exited && g.termSent == never {
			break
		}
		select {
		case <-children:
		case <-time.After(g.enforce(hostclock.Now())):
		case o, open := <-instructions:
			if !open {
				instructions, o.Stop = nil, true
			}
			g.apply(o)
		}
	}
	return g.outcome
}

// forkExec gives a script with no #! line to /bin/sh, as shells, env and cron do.
func forkExec(path string, args []string, attributes *syscall.ProcAttr) (pid int, err error) {
	if pid, err = syscall.ForkExec(path, args, attributes); errors.Is(err, syscall.ENOEXEC) && isText(path) {
		return syscall.ForkExec("/bin/sh", append([]string{"sh", "--", path}, args[1:]...), attributes)
	}
	return pid, err
}

// isText tells a script from a program for another machine, whose first line has a zero byte.
func isText(path string) bool {
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	line, _ := bufio.NewReader(file).ReadSlice('\n') // a short or an overlong line will do
	return !slices.Contains(line, 0)
}

func (g *guard) apply(o instruction) {
	if o.Deadline != (deadline{}) {
		g.deadline = o.Deadline
	}
	if o.Signal != 0 {
		g.command.forward(o.Signal)
	}
	if o.Stop {
		g.stopAt = 0
	}
}

// changed takes in the news of one child, which may be an adopted one.
func (g *guard) changed(pid int, status syscall.WaitStatus) {
	switch {
	case pid != g.command.leader:
	case status.Stopped():
		g.holder.send(report{Kind: suspended, Status: status})
	default:
		g.exited, g.outcome.Status = true, status
		g.stopAt = min(g.stopAt, hostclock.Now()+drainTime)
	}
}

// enforce sends the signal that is due, if any, and returns when to look again.
func (g *guard) enforce(now time.Duration) time.Duration {
	if g.termSent == never {
		if wait := min(g.stopAt, g.deadline.Term) - now; wait > 0 {
			return wait
		}
		g.termSent, g.outcome.Overdue = now, !g.exited && now >= g.deadline.Term
		g.outcome.StoppedLeftovers = g.exited
		if now < g.deadline.Kill {
			g.command.signal(syscall.SIGTERM, syscall.SIGCONT) // a stopped process would not act on TERM
		}
	}
	if now-g.termSent >= g.grace || now >= g.deadline.Kill {
		g.command.signal(syscall.SIGKILL)
		return exitPollInterval
	}
	return min(exitPollInterval, g.deadline.Kill-hostclock.Now())
}
