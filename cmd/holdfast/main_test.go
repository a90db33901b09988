package main

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"testing"
	"unicode/utf8"

	"github.com/redis/go-redis/v9/logging"
	"github.com/spf13/cobra"
	"github.com/stretchr/testify/require"
)

// asCommand is set for the test binary's children, and makes them holdfast.
const asCommand = "HOLDFAST_TEST_AS_COMMAND"

func TestMain(m *testing.M) {
	if os.Getenv(asCommand) != "" && !slices.Contains(os.Args, "-test.fuzzworker") {
		main()
	}
	for variable, value := range map[string]string{asCommand: "1", storeVariable: "", "GORACE": "atexit_sleep_ms=0 halt_on_error=1"} {
		if err := os.Setenv(variable, value); err != nil {
			panic(err)
		}
	}
	// Children must not inherit "ignore" from a test run in the background or under nohup.
	for _, s := range []os.Signal{syscall.SIGINT, syscall.SIGHUP} {
		if signal.Ignored(s) {
			signal.Notify(make(chan os.Signal, 1), s)
		}
	}
	logging.Disable()
	m.Run()
}

// result is how one command line ended.
type result struct {
	code           int
	stdout, stderr string
}

// invoke runs a command line inside the test's process.
func invoke(ctx context.Context, args ...string) result {
	var stdout, stderr strings.Builder
	code := execute(ctx, append([]string{}, args...), &stdout, &stderr)
	return result{code, stdout.String(), stderr.String()}
}

func TestUsageErrorsExitWith64(t *testing.T) {
	for _, args := range [][]string{{}, {"nonsense"}, {"--nonsense"}, {"--store"}, {"completion", "nonsense"}} {
		got := invoke(t.Context(), args...)
		require.Equal(t, exitUsage, got.code, "%q", args)
		require.Empty(t, got.stdout)
		require.Contains(t, got.stderr, "--help")
	}
}

func TestSlipsAreForgivenOrNamed(t *testing.T) {
	s := startLockStore(t)
	t.Setenv(storeVariable, " "+strings.ToUpper(s.url)+"\r")
	require.Equal(t, result{stdout: "[]\n"}, invoke(t.Context(), "LIST", "--Timeout", " 1M", "--JSON\r"))

	for want, args := range map[string][]string{
		"(0); the form is: holdfast show NAME": {"show"},
		"(1); the form is: holdfast doctor":    {"doctor", s.url},
		"did you mean break?":                  {"unlock", "job"},
		"NAME, then --":                        {"run", "job", "ls", "-l"},
		"unknown flag: --tll":                  {"run", "job", "--tll", "1s", "--", "true"},
		"quotation mark":                       {"list", "--store", `"` + s.url + `"`},
		"redis://USER:PASSWORD@HOST":           {"list", "--store", s.url + "/x"},
	} {
		got := invoke(t.Context(), args...)
		require.Equal(t, exitUsage, got.code, got.stderr)
		require.Contains(t, got.stderr, want)
	}
}

func TestMisplacedURLKeepsItsPasswordSecret(t *testing.T) {
	for _, url := range []string{"redis://:secret@host", "redis://me:se@cret/secret@host:1/2", "postgres://host?password=secret"} {
		got := invoke(t.Context(), url)
		require.Equal(t, exitUsage, got.code)
		require.Contains(t, got.stderr, "host")
		require.NotContains(t, got.stderr, "cret")
	}
}

func TestIndentedErrorLinesStayPlainText(t *testing.T) {
	var stderr strings.Builder
	report(newRootCommand(io.Discard, &stderr), exitWith(exitUnavailable, errors.New("failed:\n\tone\n\ttwo")))
	require.Equal(t, "holdfast: failed:\nholdfast: one\nholdfast: two\n", stderr.String())
}

func TestHelpDoesNotShowTheStore(t *testing.T) {
	t.Setenv(storeVariable, "redis://:secret@host")
	got := invoke(t.Context(), "--help")
	require.Zero(t, got.code)
	require.NotContains(t, got.stdout, "secret")
}

func TestStoreComesFromTheFlagOrElseTheEnvironment(t *testing.T) {
	t.Setenv(storeVariable, " redis://variable\n")
	root := newRootCommand(io.Discard, io.Discard)
	url, err := storeURL(root)
	require.NoError(t, err)
	require.Equal(t, "redis://variable", url)

	require.NoError(t, root.ParseFlags([]string{"--store", "redis://flag"}))
	url, err = storeURL(root)
	require.NoError(t, err)
	require.Equal(t, "redis://flag", url)

	require.NoError(t, root.ParseFlags([]string{"--store", ""}))
	_, err = storeURL(root)
	require.Equal(t, exitUsage, exitCode(err, 0))
}

func TestVersionAndCompletion(t *testing.T) {
	require.Contains(t, invoke(t.Context(), "--version").stdout, "holdfast version ")
	for _, shell := range []string{"bash", "zsh", "fish", "powershell"} {
		got := invoke(t.Context(), "completion", shell)
		require.Zero(t, got.code)
		require.Contains(t, got.stdout, "__complete")
	}
}

func FuzzOutputIsSafeForTerminals(f *testing.F) {
	for _, seed := range []string{"plain", "订单:42", "a\tb\nc", "\x1b[2J", "\u009b2J", "\x7f", "\u202eright", "\U000e0001", "\xff"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		for _, asJSON := range []string{"false", "true"} {
			var out strings.Builder
			command := withJSON(&cobra.Command{})
			command.SetOut(&out)
			require.NoError(t, command.Flags().Set("json", asJSON))
			require.NoError(t, show(command, text, func(t *table) { t.row(text, 1) }))

			line := strings.TrimSuffix(out.String(), "\n")
			require.True(t, utf8.ValidString(line))
			require.False(t, strings.ContainsFunc(line, isUnprintable), "%q", line)
			if asJSON == "true" && utf8.ValidString(text) {
				var decoded string
				require.NoError(t, json.Unmarshal([]byte(line), &decoded))
				require.Equal(t, text, decoded)
			}
		}
	})
}
