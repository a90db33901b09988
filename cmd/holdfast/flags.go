package main

import (
	"errors"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
)

// flagOrVariable keeps a secret out of the flag's default, which --help would print.
// An empty flag is an unset shell variable, not a wish for some other value.
func flagOrVariable(command *cobra.Command, name, variable string) string {
	if flag := command.Flag(name); flag.Changed {
		return strings.TrimSpace(flag.Value.String())
	}
	return strings.TrimSpace(os.Getenv(variable))
}

// decimal is an integer flag that, unlike pflag's, does not read 010 as eight.
type decimal int64

func (d *decimal) Type() string   { return "int" }
func (d *decimal) String() string { return strconv.FormatInt(int64(*d), 10) }

func (d *decimal) Set(text string) error {
	n, err := strconv.ParseInt(strings.TrimSpace(text), 10, 64)
	if *d = decimal(n); err != nil {
		return errors.New("it must be a whole number in plain digits")
	}
	return nil
}

// duration is a flag that is never negative, and that ignores case and spaces.
type duration time.Duration

func (d *duration) Set(text string) error {
	parsed, err := time.ParseDuration(strings.ToLower(strings.Join(strings.Fields(text), "")))
	switch {
	case err != nil:
		return errors.New("want a number and a unit (ms, s, m or h), such as 30s or 1h30m")
	case parsed < 0:
		return errors.New("it cannot be negative")
	}
	*d = duration(parsed)
	return nil
}

func (d *duration) String() string {
	if *d == 0 {
		return "0" // which --help does not show as a default
	}
	return time.Duration(*d).String()
}

func (*duration) Type() string { return "duration" }
