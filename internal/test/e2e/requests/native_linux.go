//go:build cgo

package requests

/*
#cgo CFLAGS: -O2 -fomit-frame-pointer
#cgo LDFLAGS: -rdynamic
#include <poll.h>
#include <time.h>

static long long now(void) {
	struct timespec t;
	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &t);
	return t.tv_sec * 1000000000LL + t.tv_nsec;
}

__attribute__((noinline)) void request_spin(long long ns) {
	for (long long end = now() + ns; now() < end;)
		for (volatile int i = 0; i < 20000; i++) {
		}
}

// The result is used, so that poll is not a tail call.
__attribute__((noinline)) int request_wait(int fd) {
	struct pollfd p = {.fd = fd, .events = POLLIN};
	return poll(&p, 1, -1) == 1;
}

*/
import "C"

import "time"

// HasC says whether the functions here can be called.
const HasC = true

// SpinInC uses that much CPU time in request_spin.
func SpinInC(d time.Duration) { C.request_spin(C.longlong(d)) }

// WaitInC blocks in request_wait until fd can be read. It reports false if the
// wait was interrupted.
func WaitInC(fd uintptr) bool { return C.request_wait(C.int(fd)) != 0 }
