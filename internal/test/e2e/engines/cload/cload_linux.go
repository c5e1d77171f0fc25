package cload

/*
#cgo CFLAGS: -O2 -fomit-frame-pointer
#cgo LDFLAGS: -ldl -rdynamic
#include <stdint.h>
#include <stdlib.h>
void *cload_find_bzip2(void);
int cload_compress(void *compress, char *out, unsigned room, char *in, unsigned size);
int64_t cload_run_thread(int64_t cpu);
*/
import "C"

import (
	"fmt"
	"testing"
	"time"
	"unsafe"

	"github.com/selfperf/selfperf/internal/test/testenv"
)

// Bzip2 returns a step that compresses text with the distribution's libbz2.
func Bzip2(tb testing.TB) func() {
	tb.Helper()
	library := C.cload_find_bzip2()
	if library == nil {
		testenv.Lacks(tb, "libbz2.so.1 cannot be loaded")
	}
	var in []byte
	for i := 0; len(in) < 20000; i++ {
		in = fmt.Appendf(in, "%d ", i*i)
	}
	out := make([]byte, 2*len(in))
	return func() {
		if status := compress(library, out, in); status <= 0 {
			tb.Errorf("libbz2 says %d", status)
		}
	}
}

//go:noinline
func compress(library unsafe.Pointer, out, in []byte) C.int {
	return C.cload_compress(library, (*C.char)(unsafe.Pointer(&out[0])), C.uint(len(out)), (*C.char)(unsafe.Pointer(&in[0])), C.uint(len(in)))
}

// Thread runs a thread made by C for about d of CPU time, and returns what it used.
func Thread(tb testing.TB, d time.Duration) time.Duration {
	tb.Helper()
	used := C.cload_run_thread(C.int64_t(d))
	if used < 0 {
		tb.Fatal("pthread_create failed")
	}
	return time.Duration(used)
}

// Need ends a test in a build without cgo.
func Need(testing.TB) {}
