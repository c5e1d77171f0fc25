//go:build amd64 || arm64

package signal

import (
	"errors"
	"os"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/selfperf/selfperf/internal/platform/clock"
)

// offer is a signal stack for one thread made by C. Only a thread can install its own, so the
// handler does that at the first signal. Nothing can take it back, and other handlers may run
// on it, so it stays until the thread has ended, even after the profiler has stopped.
type offer struct {
	tid  atomic.Uint64 // stored last; 0 ends the table
	base uint64
}

const (
	maxOffers       = 4096
	signalStackSize = 128 << 10 // the runtime's handlers want 32 KiB, and only pages in use count
	freeOffer       = ^uint64(0)
)

func offerStack(tid int32) error {
	shared.mu.Lock()
	defer shared.mu.Unlock()
	var free *offer
	for i := range maxOffers {
		o := &shared.offers[i]
		owner := o.tid.Load()
		if owner == uint64(tid) {
			return nil
		}
		if free == nil && (owner == 0 || owner == freeOffer) {
			free = o
		}
		if owner == 0 {
			break
		}
	}
	if free == nil {
		return errors.New("too many threads have a signal stack of the profiler's")
	}
	guard := os.Getpagesize()
	memory, err := unix.Mmap(-1, 0, guard+signalStackSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_STACK|unix.MAP_NORESERVE)
	if err != nil {
		return os.NewSyscallError("mmap of a signal stack", err)
	}
	_ = unix.Mprotect(memory[:guard], unix.PROT_NONE) // it fails only at the limit of mappings
	if shared.stacks == nil {
		shared.stacks = make(map[*offer][]byte)
	}
	shared.stacks[free], free.base = memory, uint64(uintptr(unsafe.Pointer(&memory[guard])))
	free.tid.Store(uint64(tid))
	return nil
}

// freeStacks unmaps the signal stacks of the threads that have ended.
func freeStacks() {
	shared.mu.Lock()
	defer shared.mu.Unlock()
	for o, memory := range shared.stacks {
		// Withdrawn first, so that a new thread with the same ID cannot take it after the check.
		tid := o.tid.Swap(freeOffer)
		if _, alive := clock.ThreadCPU(int(tid)); alive {
			o.tid.Store(tid)
			continue
		}
		_ = unix.Munmap(memory)
		delete(shared.stacks, o)
	}
}
