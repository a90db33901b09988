//go:build unix

package main

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

const (
	// stall is a small part of the least pause that can spoil an attempt.
	stall = 50 * time.Millisecond
	// stalledAttempts ends a test that fails on a machine that always stalls.
	stalledAttempts = 8
)

// requireUnlessStalled is for promises that hold only while the machine runs.
// Some attempt must pass in full. One that fails is made again only if the
// machine stalled during it, so on a quiet machine the first failure stands.
func requireUnlessStalled(t *testing.T, attempt func() error) {
	t.Helper()
	for tried := 1; ; tried++ {
		pause, err := longestPause(attempt)
		if err == nil || pause < stall || tried == stalledAttempts {
			require.NoError(t, err, "attempt %d; the longest pause was %v", tried, pause)
			return
		}
		t.Logf("trying again after a stall of %v: %v", pause, err)
	}
}

// longestPause runs f, and returns the longest time that a timer went unserved.
func longestPause(f func() error) (time.Duration, error) {
	done, result := make(chan struct{}), make(chan time.Duration, 1)
	go func(last time.Time) {
		var longest time.Duration
		for running := true; running; {
			select {
			case <-done:
				running = false
			case <-time.After(stall / 5):
			}
			now := time.Now()
			longest, last = max(longest, now.Sub(last)), now
		}
		result <- longest
	}(time.Now())
	err := func() error {
		defer close(done) // also if f ends the test
		return f()
	}()
	return <-result, err
}
