package zkstore

import (
	"hash/maphash"
	"sync/atomic"
)

var hintSeed = maphash.MakeSeed()

// directoryHints guesses, in fixed space, which directories exist. A wrong guess costs a
// failed transaction and nothing else.
type directoryHints [1024]atomic.Uint64

func (h *directoryHints) slot(directory string) (*atomic.Uint64, uint64) {
	hash := maphash.String(hintSeed, directory)
	return &h[hash%uint64(len(h))], hash
}

func (h *directoryHints) has(directory string) bool {
	slot, hash := h.slot(directory)
	return slot.Load() == hash
}

func (h *directoryHints) set(directory string, exists bool) {
	if slot, hash := h.slot(directory); exists {
		slot.Store(hash)
	} else {
		slot.CompareAndSwap(hash, 0)
	}
}
