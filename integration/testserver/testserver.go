// Package testserver starts real servers on loopback for tests and benchmarks,
// and stops them afterwards.
package testserver

import (
	"fmt"
	"os"
	"os/exec"
	"time"
)

// TB is the part of testing.TB that this package needs. See [Run] for programs.
type TB interface {
	Helper()
	Cleanup(func())
	TempDir() string
	Fatalf(format string, args ...any)
	Skipf(format string, args ...any)
}

// Find returns the path of the first candidate that is an executable. If there
// is none it skips the test, naming what to install; in CI it fails the test.
func Find(t TB, install string, candidates ...string) string {
	t.Helper()
	for _, candidate := range candidates {
		if path, err := exec.LookPath(candidate); err == nil {
			return path
		}
	}
	Missing(t, candidates[0], install)
	return ""
}

// Missing skips the test for want of something to install; in CI it fails it.
func Missing(t TB, what, install string) {
	t.Helper()
	if os.Getenv("CI") != "" {
		t.Fatalf("%s not found: install %s", what, install)
	}
	t.Skipf("%s not found: install %s", what, install)
}

// patience is generous because a loaded machine is slow, not wrong.
const patience = 90 * time.Second

// Await polls check until it returns nil, and fails the test if it never does.
func Await(t TB, what string, check func() error) {
	t.Helper()
	if err := poll(check, nil); err != nil {
		t.Fatalf("waiting for %s: %v", what, err)
	}
}

func poll(check func() error, exited <-chan struct{}) error {
	deadline := time.Now().Add(patience)
	for pause := time.Millisecond; ; pause = min(2*pause, 50*time.Millisecond) {
		err := check()
		if err == nil || time.Now().After(deadline) {
			return err
		}
		select {
		case <-exited:
			return fmt.Errorf("the process exited: %w", err)
		case <-time.After(pause):
		}
	}
}

func writeFile(t TB, path, text string) {
	t.Helper()
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatalf("%v", err)
	}
}
