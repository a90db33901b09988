package testserver_test

import (
	"context"
	"net"
	"os/exec"
	"runtime"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-lock/holdfast/integration/testserver"
)

func TestAFreePortCanBeUsedAtOnceWhileOtherTestsStartProcesses(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only on Linux does FreePort hold off new processes")
	}
	ctx, stop := context.WithCancel(t.Context())
	var starters sync.WaitGroup
	defer starters.Wait()
	defer stop()
	for range 4 {
		starters.Go(func() {
			for ctx.Err() == nil {
				_ = exec.Command("true").Run() // only its start matters
			}
		})
	}
	for range 500 {
		listener, err := net.Listen("tcp", testserver.Address(testserver.FreePort(t)))
		require.NoError(t, err)
		t.Cleanup(func() { _ = listener.Close() })
	}
}
