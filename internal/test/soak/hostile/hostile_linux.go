//go:build amd64 || arm64

package hostile

/*
#cgo CFLAGS: -O2 -fomit-frame-pointer -U_FORTIFY_SOURCE
#cgo LDFLAGS: -ldl -rdynamic
#include <stdlib.h>
#include "hostile.h"
*/
import "C"

import (
	"errors"
	"fmt"
	"syscall"
	"unsafe"
)

// steps is about a tenth of a millisecond of work.
const steps = 50_000

// mix is hostile_mix in Go.
func mix(seed uint64, n int) uint64 {
	for range n {
		seed = (seed^seed>>29)*6364136223846793005 + 1
	}
	return seed
}

func check(seed uint64, n int, run func(C.uint64_t, C.int) C.uint64_t) error {
	if got, want := uint64(run(C.uint64_t(seed), C.int(n))), mix(seed, n); got != want {
		return fmt.Errorf("got %#x from C for the seed %#x, want %#x", got, seed, want)
	}
	return nil
}

// Longjmp jumps out of recursions.
func Longjmp(seed uint64) error {
	return check(seed, steps, func(seed C.uint64_t, n C.int) C.uint64_t { return C.hostile_longjmp(seed, n) })
}

// Malloc allocates, resizes and frees.
func Malloc(seed uint64) error {
	return check(seed, steps, func(seed C.uint64_t, n C.int) C.uint64_t { return C.hostile_malloc(seed, n) })
}

// Junk calls Go from C three levels deep, with a frame pointer that is unmapped, odd,
// or points at itself.
func Junk(seed uint64) error {
	return check(seed, steps, func(seed C.uint64_t, n C.int) C.uint64_t { return C.hostile_junk(seed, n, 3) })
}

//export hostileCallback
func hostileCallback(seed C.uint64_t, n, depth C.int) C.uint64_t {
	here := n / 4
	return C.hostile_junk(C.uint64_t(mix(uint64(seed), int(here))), n-here, depth)
}

// Contexts switches to and from a stack of C's own.
func Contexts(seed uint64) error {
	return check(seed, steps, func(seed C.uint64_t, n C.int) C.uint64_t { return C.hostile_contexts(seed, n) })
}

// Fork computes in a child of fork, and in the parent.
func Fork(seed uint64) error {
	return check(seed, steps, func(seed C.uint64_t, n C.int) C.uint64_t { return C.hostile_fork(seed, n) })
}

// Load loads a [Library], calls it, and unloads it unless it is to stay.
func Load(seed uint64, path string, stay bool) error {
	name := C.CString(path)
	defer C.free(unsafe.Pointer(name))
	return check(seed, steps, func(seed C.uint64_t, n C.int) C.uint64_t { return C.hostile_library(seed, n, name, flag(stay)) })
}

func flag(on bool) C.int {
	if on {
		return 1
	}
	return 0
}

// Thread is what a thread made by C does.
type Thread C.enum_hostile_thread

// The kinds of thread.
const (
	TightStack      Thread = C.TIGHT_STACK        // has just the room that a signal needs
	Blocked         Thread = C.BLOCKED            // blocks all signals while it works
	BlockedToTheEnd Thread = C.BLOCKED_TO_THE_END // and ends so
	OwnStacks       Thread = C.CONTEXTS           // as [Contexts]
	CallsGo         Thread = C.CALLS_GO           // as [Junk]
)

// Run runs such a thread for up to some 20 ms, so that some end before they are found.
func (t Thread) Run(seed uint64) error {
	return check(seed, steps*int(1+seed%200), func(seed C.uint64_t, n C.int) C.uint64_t {
		return C.hostile_thread(seed, n, C.enum_hostile_thread(t))
	})
}

// Handle installs a C handler that counts a signal, and may pass it on to the one before.
func Handle(signal syscall.Signal, chain bool) error {
	if status, err := C.hostile_install(C.int(signal), flag(chain)); status != 0 {
		return fmt.Errorf("sigaction: %w", err)
	}
	return nil
}

// Restore puts back the handler that [Handle] found.
func Restore(signal syscall.Signal) error {
	if status, err := C.hostile_restore(C.int(signal)); status != 0 {
		return fmt.Errorf("sigaction: %w", err)
	}
	return nil
}

// Caught returns how often the C handler has run.
func Caught(signal syscall.Signal) int64 { return int64(C.hostile_caught(C.int(signal))) }

// Sleep calls nanosleep, poll and epoll_wait n times in all between bursts of work, on
// a thread made by C, and retries none.
func Sleep(n int) error {
	sleeps := C.struct_hostile_sleeps{count: C.int(n)}
	if C.hostile_sleep(&sleeps) != 0 {
		return errors.New("cannot make a thread")
	}
	if sleeps.interrupted != 0 || sleeps.errno_changed != 0 {
		return fmt.Errorf("of %d sleeps, %d were interrupted; errno changed %d times", n, sleeps.interrupted, sleeps.errno_changed)
	}
	return nil
}
