//go:build unix

package redisfence_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"math/rand/v2"
	"os"
	"os/exec"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-lock/holdfast"
	"github.com/holdfast-lock/holdfast/fence/redisfence"
	"github.com/holdfast-lock/holdfast/integration/faultproxy"
	"github.com/holdfast-lock/holdfast/integration/testserver"
	"github.com/holdfast-lock/holdfast/redisstore"
)

// counterVariable makes the test binary a process that increments a counter. It holds
// an address and a seed.
const counterVariable = "HOLDFAST_TEST_COUNTER"

func TestMain(m *testing.M) {
	var addr string
	var seed uint64
	if _, err := fmt.Sscan(os.Getenv(counterVariable), &addr, &seed); err == nil {
		incrementUntilInputEnds(addr, seed)
		return
	}
	m.Run()
}

// incrementUntilInputEnds prints a line for each increment that may have been made: the
// value that a successful Update began from, "made" for a successful Do, or "unknown".
func incrementUntilInputEnds(addr string, seed uint64) {
	logging.Disable()
	rdb := redis.NewClient(&redis.Options{Addr: addr})
	guard := redisfence.New(rdb)
	locks := holdfast.New(redisstore.New(rdb, redisstore.Grace(time.Second)), holdfast.TTL(time.Second), holdfast.Logger(slog.New(slog.DiscardHandler)))
	var stop atomic.Bool
	var callers sync.WaitGroup
	for goroutine := range uint64(4) {
		random := rand.New(rand.NewPCG(seed, goroutine))
		callers.Go(func() {
			for !stop.Load() {
				incrementBadly(rdb, guard, locks, random)
			}
		})
	}
	_, _ = io.Copy(io.Discard, os.Stdin)
	stop.Store(true)
	callers.Wait()
}

// incrementBadly uses Update or Do, and now and then panics or loses its lock halfway.
func incrementBadly(rdb *redis.Client, guard *redisfence.Guard, locks *holdfast.Client, random *rand.Rand) {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	defer func() {
		if thrown := recover(); thrown != nil && thrown != errRefused { //nolint:errorlint // it is thrown as it is
			panic(thrown)
		}
	}()
	misbehave := func() {
		switch random.IntN(100) {
		case 0:
			panic(errRefused)
		case 1: // as in a pause that outlasts the lease
			_, _ = locks.BreakNow(ctx, "counter")
			time.Sleep(5 * time.Millisecond)
		}
	}
	var err error
	report := "made"
	if random.IntN(2) == 0 {
		err = doIncrement(ctx, guard, locks, rdb, "counter", misbehave)
	} else {
		err = guard.Update(ctx, locks, "counter", func(ctx context.Context, old []byte) ([]byte, error) {
			misbehave()
			from, _ := strconv.Atoi(string(old)) // no key counts as zero
			report = strconv.Itoa(from)
			return increment(ctx, old)
		})
	}
	if errors.Is(err, redisfence.ErrUnknown) {
		fmt.Println("unknown")
	} else if err == nil {
		fmt.Println(report)
	}
}

// ledger counts what the callers of one counter were told.
type ledger struct {
	made, unknown, doubled atomic.Int64
	// seen has the values that successful Updates began from.
	seen sync.Map
}

func (l *ledger) read(reports io.Reader) {
	for lines := bufio.NewScanner(reports); lines.Scan(); {
		if lines.Text() == "unknown" {
			l.unknown.Add(1)
			continue
		}
		l.made.Add(1)
		if _, again := l.seen.LoadOrStore(lines.Text(), true); again && lines.Text() != "made" {
			l.doubled.Add(1)
		}
	}
}

// startCounting returns the process, and a function that ends it and waits for its last report.
func startCounting(t *testing.T, addr string, seed int, l *ledger) (*os.Process, func()) {
	command := exec.CommandContext(t.Context(), os.Args[0])
	command.Env, command.Stderr = append(os.Environ(), fmt.Sprint(counterVariable, "=", addr, " ", seed)), os.Stderr
	input, err := command.StdinPipe()
	require.NoError(t, err)
	reports, err := command.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, command.Start())
	var reading sync.WaitGroup
	reading.Go(func() { l.read(reports) })
	return command.Process, func() {
		require.NoError(t, input.Close())
		reading.Wait()
		require.NoError(t, command.Wait())
	}
}

// Three processes reach the primary through one address, which is moved to the replica
// when the primary dies.
func TestACounterStaysExactUnderFaults(t *testing.T) {
	t.Parallel()
	group := testserver.Replicated(t, 1)
	proxy := faultproxy.Start(t, group.Primary.Addr)
	var l ledger
	processes, stops := make([]*os.Process, 3), make([]func(), 3)
	for i := range processes {
		processes[i], stops[i] = startCounting(t, proxy.Addr, i, &l)
	}
	progress := func() {
		goal := l.made.Load() + 100
		require.Eventually(t, func() bool { return l.made.Load() >= goal }, time.Minute, time.Millisecond)
	}
	strike := func() {
		for _, process := range processes {
			progress()
			<-proxy.DropReply(" keep\r\n").Done() // of an Update's write
			progress()
			<-proxy.DropReply("\r\nset\r\n$7\r\ncounter").Done() // of a Do's
			// The others go on only once whatever this process held has expired.
			require.NoError(t, process.Signal(syscall.SIGSTOP))
			progress()
			require.NoError(t, process.Signal(syscall.SIGCONT))
		}
	}
	strike()
	group.Primary.Kill()
	group.Promote(group.Replicas[0])
	proxy.Move(group.Primary.Addr)
	proxy.Cut()
	strike()
	for _, stop := range stops {
		stop()
	}

	count, err := group.Primary.Admin.Get(t.Context(), "counter").Int64()
	require.NoError(t, err)
	t.Logf("the counter is %d after %d increments and %d of unknown outcome", count, l.made.Load(), l.unknown.Load())
	require.Zero(t, l.doubled.Load(), "increments that began from the same value")
	require.GreaterOrEqual(t, count, l.made.Load())
	require.LessOrEqual(t, count, l.made.Load()+l.unknown.Load())
	require.Positive(t, l.unknown.Load())
}
