package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/holdfast-lock/holdfast"
	"github.com/holdfast-lock/holdfast/cmd/holdfast/internal/supervise"
)

const runHelp = `Run waits for the lock NAME, runs COMMAND while it renews the lock, and releases
it when COMMAND and everything that it started have ended.

If the lock is lost, cannot be renewed in time or reaches --at-most, the command
gets TERM and then KILL, and is gone before anyone else can have the lock. That
holds even if holdfast itself is killed or frozen. What the command leaves running
in the background is stopped in the same way before the release, unless you give
--leave-running. Only on Linux does this reach processes that leave its process
group. Windows is not supported.

The command gets HOLDFAST_NAME and HOLDFAST_FENCE, a number above that of every
earlier holder. HUP, INT, QUIT, TERM, USR1 and USR2 are passed on to it.

Exit status:
  the command's own, or 128+N if signal N ended it
  126, 127  the command could not start, or was not found
  64        bad usage, name, option or URL
  69        the store could not be reached, or refused the password
  75        the lock is busy (see --busy-exit-code)
  79        the lock was lost`

const runExamples = `  holdfast run deploy -- ./deploy.sh production
  holdfast run --wait 1m --limit 3 encoders -- ffmpeg -i in.mov out.mp4

  # In the crontab of several hosts: one of them runs it, once an hour.
  holdfast run --at-least 30m --at-most 55m --busy-exit-code 0 report -- make report`

var errRunForm = usageErrorf("run needs one NAME, then --, then a COMMAND")

type runFlags struct {
	ttl, wait, atLeast, atMost, grace duration
	noWait, shared, leaveRunning      bool
	limit, busyExitCode               decimal
	label                             string
}

func newRunCommand() *cobra.Command {
	f := runFlags{ttl: duration(30 * time.Second), limit: 1, busyExitCode: exitBusy}
	command := &cobra.Command{
		Use:     "run [flags] NAME -- COMMAND [ARGUMENT...]",
		Short:   "Run a command while holding a lock",
		Long:    runHelp,
		Example: runExamples,
		RunE:    f.run,
		ValidArgsFunction: func(_ *cobra.Command, args []string, _ string) ([]string, cobra.ShellCompDirective) {
			if len(args) == 0 {
				return nil, cobra.ShellCompDirectiveNoFileComp
			}
			return nil, cobra.ShellCompDirectiveDefault
		},
	}
	command.SetFlagErrorFunc(func(command *cobra.Command, err error) error {
		if command.Flags().NArg() > 1 { // the flag is the COMMAND's
			return errRunForm
		}
		return err
	})
	flags := command.Flags()
	flags.SortFlags = false
	flags.Var(&f.wait, "wait", "give up if the lock is still busy after this long (default: never)")
	flags.BoolVar(&f.noWait, "no-wait", false, "give up at once if the lock is busy")
	flags.Var(&f.busyExitCode, "busy-exit-code", "exit `code` for a busy lock; 0 also prints nothing")
	flags.BoolVar(&f.shared, "shared", false, "take a read lock, which excludes only exclusive holders")
	flags.Var(&f.limit, "limit", "let up to `N` holders in at once")
	flags.Var(&f.ttl, "ttl", "how long the lock outlives a dead holder")
	flags.Var(&f.atLeast, "at-least", "keep the name taken this long from the start; implies --no-wait")
	flags.Var(&f.atMost, "at-most", "have the command gone this long after the start")
	flags.Var(&f.grace, "grace", "time from TERM to KILL (default: the least of 10s, ttl/6 and at-most/10)")
	flags.BoolVar(&f.leaveRunning, "leave-running", false, "let daemons that the command started live on after it exits, without the lock")
	flags.StringVar(&f.label, "label", "", "`text` for list and show (default: the program's name)")
	return command
}

func (f *runFlags) run(command *cobra.Command, args []string) error {
	job, err := f.job(command, args)
	if err != nil {
		return err
	}
	code, err := supervise.Run(command.Context(), job)
	if failure, ok := errors.AsType[*supervise.CommandError](err); ok {
		return exitWith(failure.Code, err)
	}
	switch {
	case err == nil:
		return exitWith(code, nil)
	case exitCode(err, exitUnavailable) != exitBusy:
		return storeError(err)
	case f.busyExitCode == 0:
		return nil
	default:
		return exitWith(int(f.busyExitCode), fmt.Errorf("%w; %q says who has it", err, "holdfast show"))
	}
}

func (f *runFlags) job(command *cobra.Command, args []string) (supervise.Job, error) {
	dash := command.ArgsLenAtDash()
	if dash == 0 && len(args) > 1 && args[1] == "--" { // -- NAME -- COMMAND, for a name like a flag
		dash, args = 1, slices.Delete(args, 1, 2)
	}
	given := command.Flags().Changed
	switch {
	case dash != 1 || len(args) < 2:
		return supervise.Job{}, errRunForm
	case f.noWait && given("wait"):
		return supervise.Job{}, usageErrorf("--wait and --no-wait contradict each other")
	case f.shared && given("limit"):
		return supervise.Job{}, usageErrorf("--shared and --limit contradict each other")
	case f.busyExitCode < 0 || f.busyExitCode > 255:
		return supervise.Job{}, usageErrorf("--busy-exit-code is %d; it must be from 0 to 255", f.busyExitCode)
	}
	if _, err := storeURL(command); err != nil {
		return supervise.Job{}, err
	}

	job := supervise.Job{
		Name: args[0], Command: args[1:], Options: f.options(given, args[1]),
		Wait: f.waitLimit(given), Grace: f.chooseGrace(command), Logger: newLogger(command, slog.LevelWarn),
		LeaveRunning: f.leaveRunning,
	}
	job.StoppedLeftovers = func() {
		command.PrintErrln("holdfast: stopped processes that the command left in the background; --leave-running lets them live")
	}
	job.Open = func(ctx context.Context) (*holdfast.Client, error) { return openLocks(ctx, command) }
	if term.IsTerminal(int(os.Stderr.Fd())) {
		job.Waiting = func() { command.PrintErrf("holdfast: waiting for lock %q\n", job.Name) }
	}
	return job, nil
}

func (f *runFlags) options(given func(flag string) bool, program string) []holdfast.Option {
	label := f.label
	if !given("label") { // the arguments may be secret
		label = strings.ToValidUTF8(filepath.Base(program), "?")
	}
	options := []holdfast.Option{
		holdfast.TTL(time.Duration(f.ttl)), holdfast.AtLeast(time.Duration(f.atLeast)), holdfast.Limit(int(f.limit)), holdfast.Label(label),
		holdfast.WarnAfter(0), // a long wait is usual here, and each warning reads the whole line
	}
	if f.shared {
		options = append(options, holdfast.Shared())
	}
	if given("at-most") {
		options = append(options, holdfast.AtMost(time.Duration(f.atMost)))
	}
	return options
}

func (f *runFlags) waitLimit(given func(flag string) bool) time.Duration {
	switch {
	case given("wait"):
		return time.Duration(f.wait)
	case f.noWait || f.atLeast > 0:
		return 0
	default:
		return supervise.Forever
	}
}

func (f *runFlags) chooseGrace(command *cobra.Command) time.Duration {
	length, atMost, grace := time.Duration(f.ttl), time.Duration(f.atMost), time.Duration(f.grace)
	if !command.Flags().Changed("grace") {
		return supervise.DefaultGrace(length, atMost)
	}
	if atMost > 0 {
		length = min(length, atMost)
	}
	if grace > supervise.MaxGrace(length) {
		command.PrintErrf("holdfast: --grace %v may be cut short: a lease of %v is sure to have room for only %v\n",
			grace, length, supervise.MaxGrace(length).Round(time.Millisecond))
	}
	return grace
}
