package main

import (
	"errors"
	"strings"
	"time"
)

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
