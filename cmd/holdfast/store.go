package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"

	"github.com/spf13/cobra"

	"github.com/holdfast-lock/holdfast"
	"github.com/holdfast-lock/holdfast/storeurl"
)

const storeVariable = "HOLDFAST_STORE"

// storeURL returns the URL in --store or HOLDFAST_STORE, or a usage error.
func storeURL(command *cobra.Command) (string, error) {
	url := flagOrVariable(command, "store", storeVariable)
	switch {
	case url == "":
		return "", usageErrorf("no store: give --store URL or set %s, such as redis://localhost:6379", storeVariable)
	case url[0] == '"' || url[0] == '\'':
		return "", usageErrorf("the store URL starts with a quotation mark, which some env files keep: leave the marks out")
	}
	return url, nil
}

// openLocks returns a client of the command's store.
func openLocks(ctx context.Context, command *cobra.Command) (*holdfast.Client, error) {
	url, err := storeURL(command)
	if err != nil {
		return nil, err
	}
	return storeurl.Open(ctx, url, holdfast.Logger(newLogger(command, slog.LevelWarn)))
}

// storeError counts a refusal, such as of a password, as the store being unavailable,
// and what the store cannot do at all as bad usage.
func storeError(err error) error {
	if errors.Is(err, holdfast.ErrUnsupported) {
		return exitWith(exitUsage, err)
	}
	code := exitCode(err, exitUnavailable)
	if code == exitUnavailable {
		err = fmt.Errorf("%w\n%q tries the store, and says how to mend it", err, "holdfast doctor")
	}
	return exitWith(code, err)
}

// newLogger returns a logger that writes to the command's stderr.
func newLogger(command *cobra.Command, level slog.Level) *slog.Logger {
	return slog.New(slog.NewTextHandler(command.ErrOrStderr(), &slog.HandlerOptions{Level: level}))
}
