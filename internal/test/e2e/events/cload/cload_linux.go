package cload

/*
#cgo CFLAGS: -O2 -fomit-frame-pointer
#cgo LDFLAGS: -ldl -rdynamic
#include <dlfcn.h>
int ev_outer(void);
int ev_lock(void);
int ev_unlock(void);
void *ev_open_zlib(void);
unsigned long ev_checksum(void *zlib);
*/
import "C"

import (
	"testing"

	"github.com/selfperf/selfperf/internal/test/testenv"
)

// Need ends a test in a build without cgo.
func Need(testing.TB) {}

// Chain is a step in ev_inner, called by ev_middle and ev_outer. None has a frame pointer.
//
//go:noinline
func Chain() { C.ev_outer() }

// Lock takes a mutex of the C library, in ev_lock. The goroutine must keep its thread.
//
//go:noinline
func Lock() { C.ev_lock() }

// Unlock undoes Lock.
func Unlock() { C.ev_unlock() }

// WithZlib loads zlib, gives use a step that runs in it, and unloads it.
func WithZlib(tb testing.TB, use func(step func())) {
	tb.Helper()
	zlib := C.ev_open_zlib()
	if zlib == nil {
		testenv.Lacks(tb, "libz.so.1 cannot be loaded")
	}
	defer C.dlclose(zlib)
	use(func() { C.ev_checksum(zlib) })
}
