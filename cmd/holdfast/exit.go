package main

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/spf13/cobra"

	"github.com/holdfast-lock/holdfast"
)

// The codes from 64 to 75 are those of sysexits.h.
const (
	exitFailure     = 1
	exitUsage       = 64
	exitUnavailable = 69
	exitBusy        = 75
	exitLost        = 79
	exitInterrupted = 130
)

// exitError ends the program with code. Nothing is printed if err is nil.
type exitError struct {
	code int
	err  error
}

func (e *exitError) Error() string {
	if e.err == nil {
		return fmt.Sprintf("exit status %d", e.code)
	}
	return e.err.Error()
}

func (e *exitError) Unwrap() error { return e.err }

func exitWith(code int, err error) error { return &exitError{code, err} }

func usageErrorf(format string, args ...any) error {
	return exitWith(exitUsage, fmt.Errorf(format, args...))
}

// exitCode returns the code that err names, or that its kind has, or otherwise.
func exitCode(err error, otherwise int) int {
	if exit, ok := errors.AsType[*exitError](err); ok {
		return exit.code
	}
	switch {
	case errors.Is(err, holdfast.ErrInvalid):
		return exitUsage
	case errors.Is(err, context.Canceled):
		return exitInterrupted
	case errors.Is(err, holdfast.ErrLost):
		return exitLost
	case errors.Is(err, holdfast.ErrUnavailable):
		return exitUnavailable
	case errors.Is(err, holdfast.ErrBusy):
		return exitBusy
	default:
		return otherwise
	}
}

// classifyErrors makes every RunE under command return an [*exitError]. Any
// other error is then cobra's own, and so a usage error.
func classifyErrors(command *cobra.Command) {
	for _, sub := range command.Commands() {
		classifyErrors(sub)
	}
	if !command.Runnable() {
		// cobra would answer a mistyped subcommand with help and success.
		command.Args, command.RunE = cobra.ArbitraryArgs, needSubcommand
	}
	if count := command.Args; count != nil {
		command.Args = func(command *cobra.Command, args []string) error {
			if count(command, args) != nil { // cobra's message does not say what is wanted
				return usageErrorf("wrong number of arguments (%d); the form is: %s", len(args), command.UseLine())
			}
			return nil
		}
	}
	if run := command.RunE; run != nil {
		command.RunE = func(command *cobra.Command, args []string) error {
			err := run(command, args)
			if _, classified := errors.AsType[*exitError](err); err == nil || classified {
				return err
			}
			return exitWith(exitCode(err, exitFailure), err)
		}
	}
}

func needSubcommand(command *cobra.Command, args []string) error {
	if len(args) == 0 {
		command.SetOut(command.ErrOrStderr())
		return exitWith(exitUsage, command.Help())
	}
	command.SuggestionsMinimumDistance = 2
	if near := command.SuggestionsFor(args[0]); len(near) > 0 {
		return usageErrorf("unknown command %q; did you mean %s?", args[0], strings.Join(near, " or "))
	}
	return usageErrorf("unknown command %q", args[0])
}

// A store URL that was typed in the wrong place is quoted in the message.
var (
	userPassword  = regexp.MustCompile(`(://[^:/\s]*:)\S*@`)
	queryPassword = regexp.MustCompile(`(?i)(password=)[^&\s"]*`)
)

func withoutPasswords(message string) string {
	message = userPassword.ReplaceAllStringFunc(message, func(login string) string {
		if login == "://USER:PASSWORD@" { // a message that shows the form of a URL
			return login
		}
		return userPassword.ReplaceAllString(login, "${1}xxxxx@")
	})
	return queryPassword.ReplaceAllString(message, "${1}xxxxx")
}

// report prints err and returns its exit code.
func report(command *cobra.Command, err error) int {
	exit, ok := errors.AsType[*exitError](err)
	if !ok {
		exit = &exitError{exitUsage, err}
	}
	if exit.err == nil {
		return exit.code
	}
	message := strings.ReplaceAll(withoutPasswords(err.Error()), "holdfast: ", "")
	for line := range strings.SplitSeq(message, "\n") {
		command.PrintErrln("holdfast:", printable(strings.TrimLeft(line, "\t"))) // pgx indents each attempt
	}
	if exit.code == exitUsage && !errors.Is(err, holdfast.ErrBusy) { // --busy-exit-code may be any
		command.PrintErrf("See %q.\n", command.CommandPath()+" --help")
	}
	return exit.code
}
