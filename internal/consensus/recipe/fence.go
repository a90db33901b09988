package recipe

import (
	"time"

	"github.com/holdfast-lock/holdfast/store"
)

// Both servers number their transactions: etcd by revision, ZooKeeper by zxid.
// That number orders the holders of a name, but it starts again when the data is
// lost and goes back when a backup is restored. A guard would then refuse the
// rightful holder, and admit a stale one.
//
// So a fence is that number plus an offset which the server keeps. Neither event
// can happen without breaking every connection, and a client raises the offset to
// the clock before it joins a line on a new one. Fences grow more slowly than the
// clock's microseconds, so that puts them above all that were given out before.
// A join is conditional on the offset that it uses. While the data is intact, the
// order of fences therefore depends on no clock.

// Offset is what the server's transaction numbers are shifted by.
type Offset int64

// Disabled is the offset that an operator sets while holdfast's first release, which knows of
// none, is still in use. No client raises it.
const Disabled Offset = 0

// Fence is the first fence of the node that a transaction created. So a
// transaction may create only one node per name.
func (o Offset) Fence(transaction int64) int64 { return int64(o) + transaction*store.FenceBlock }

// Reaches reports whether the fences after that transaction are at or above a time.
func (o Offset) Reaches(transaction int64, t time.Time) bool {
	return o.Fence(transaction) >= t.UnixMicro()
}

// Raised returns the offset that puts the fences after the transaction current at
// or above now, and above every fence that o gave up to the transaction last.
func (o Offset) Raised(last, current int64, now time.Time) Offset {
	return Offset(max(o.Fence(last+1), now.UnixMicro()) - current*store.FenceBlock)
}
