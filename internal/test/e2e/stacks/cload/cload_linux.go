//go:build amd64 || arm64

package cload

/*
#cgo CFLAGS: -O2 -fomit-frame-pointer
#cgo LDFLAGS: -ldl -rdynamic
#include <dlfcn.h>
#include <stdlib.h>
#include "cload.h"
*/
import "C"

import (
	"runtime"
	"testing"
	"time"
	"unsafe"

	"github.com/selfperf/selfperf/internal/test/e2e/load"
	"github.com/selfperf/selfperf/internal/test/testenv"
)

// Plain works beneath alloca and a call that never returns.
//
//go:noinline
func Plain() { C.cs_plain() }

// Calls does little else than call C.
//
//go:noinline
func Calls() {
	for range 5000 {
		C.cs_tiny()
	}
}

// Large works beneath 100 KiB of C frames.
//
//go:noinline
func Large() { C.cs_large(8) }

// Junk is what C puts in the frame pointer while it calls Go.
type Junk uintptr

// Kinds of junk.
const (
	NoJunk         Junk = C.CS_NO_JUNK
	PointsAtItself Junk = C.CS_POINTS_AT_ITSELF
	Unmapped       Junk = 0x10
	Odd            Junk = 0x7ffc12345677
)

// Nested calls C, which calls Go, three times over. It works in the last of each.
//
//go:noinline
func Nested(junk Junk) { C.cs_enter(2, C.uintptr_t(junk), 1) }

// Callbacks does little else than be called by C.
//
//go:noinline
func Callbacks() { C.cs_enter(-1, C.CS_NO_JUNK, 5000) }

//export goReenter
func goReenter(depth C.int, junk C.uintptr_t) {
	switch {
	case depth > 0:
		C.cs_enter(depth-1, junk, 1)
	case depth == 0:
		runtime.KeepAlive(load.Spin(3e5))
	}
}

// Job is what a thread does.
type Job int

// The jobs.
const (
	Spins       Job = C.CS_SPINS
	CallsGo     Job = C.CS_CALLS_GO
	TakesSignal Job = C.CS_TAKES_SIGNAL
)

// Thread runs a thread made by C for d of CPU time.
func Thread(tb testing.TB, job Job, d time.Duration) {
	check(tb, "pthread_create", C.cs_thread(C.int(job), C.int64_t(d)))
}

// Touch faults in fresh pages.
//
//go:noinline
func Touch(tb testing.TB) { check(tb, "mmap", C.cs_touch(1<<20)) }

// Read fills a buffer from a file.
//
//go:noinline
func Read(tb testing.TB, fd uintptr, to []byte) {
	check(tb, "read", C.cs_read(C.int(fd), unsafe.Pointer(&to[0]), C.size_t(len(to))))
}

func check(tb testing.TB, what string, status C.int) {
	if status != 0 {
		tb.Errorf("%s failed with %d", what, status)
	}
}

// Library is one that dlopen has loaded.
type Library struct {
	tb     testing.TB
	handle unsafe.Pointer
}

// Open loads a library, or ends the test for the lack of it.
func Open(tb testing.TB, path string) Library {
	tb.Helper()
	text := C.CString(path)
	defer C.free(unsafe.Pointer(text))
	handle := C.dlopen(text, C.RTLD_NOW)
	if handle == nil {
		testenv.Lacks(tb, "%s cannot be loaded", path)
	}
	return Library{tb, handle}
}

// Close unloads the library.
func (l Library) Close() { check(l.tb, "dlclose", C.dlclose(l.handle)) }

func (l Library) find(name string) unsafe.Pointer {
	text := C.CString(name)
	defer C.free(unsafe.Pointer(text))
	symbol := C.dlsym(l.handle, text)
	if symbol == nil {
		l.tb.Fatalf("the library has no %s", name)
	}
	return symbol
}

// Work returns a step that calls a function without arguments, and its address.
func (l Library) Work(name string) (step func(), addr uintptr) {
	work := l.find(name)
	return func() { C.cs_work(work) }, uintptr(work)
}

// Call returns a step that has C call generated code.
func Call(code *byte) func() { return func() { C.cs_work(unsafe.Pointer(code)) } }

// PBKDF2 returns a step in OpenSSL's libcrypto.
func (l Library) PBKDF2() func() {
	derive, digest := l.find("PKCS5_PBKDF2_HMAC"), l.find("EVP_sha256")
	return func() { check(l.tb, "PBKDF2", C.cs_pbkdf2(derive, digest)) }
}

// Demangle returns a step in libstdc++: in __cxa_demangle and std::_Hash_bytes.
func (l Library) Demangle() func() {
	demangle, hash := l.find("__cxa_demangle"), l.find("_ZSt11_Hash_bytesPKvmm")
	return func() { check(l.tb, "__cxa_demangle", C.cs_demangle(demangle, hash)) }
}
