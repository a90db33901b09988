package zkstore

import (
	"hash/maphash"
	"sync/atomic"
)

var hintSeed = maphash.MakeSeed()

// hints guesses, in fixed space, which directories exist. A wrong guess costs a
// failed transaction and nothing else.
type hints [1024]atomic.Uint64

func (h *hints) slot(directory string) (*atomic.Uint64, uint64) {
	hash := maphash.String(hintSeed, directory)
	return &h[hash%uint64(len(h))], hash
}

func (h *hints) has(directory string) bool {
	slot, hash := h.slot(directory)
	return slot.Load() == hash
}

func (h *hints) set(directory string, exists bool) {
	if slot, hash := h.slot(directory); exists {
		slot.Store(hash)
	} else {
		slot.CompareAndSwap(hash, 0)
	}
}
