package holdfast

import (
	"runtime"
	"sync"
)

// sideBySide calls f for 0 to n-1 at the same time, so that their calls to the store
// share a round trip. n must be positive.
func sideBySide(n int, f func(i int)) {
	var calls sync.WaitGroup
	for i := 1; i < n; i++ {
		calls.Go(func() {
			growStack()
			f(i)
		})
	}
	f(0)
	calls.Wait()
}

// growStack makes room for a call to the store. A stack that grew deep inside that call
// would be copied frame by frame, twice, at a fifth of what LockAll costs the client.
//
//go:noinline
func growStack() {
	var room [4 << 10]byte
	runtime.KeepAlive(&room)
}
