package cload

/*
#cgo CFLAGS: -O2
#cgo LDFLAGS: -rdynamic -Wl,-z,now
#include <stdint.h>
void cload_frames(int frames, int64_t tick, int64_t used[2]);
void cload_masked(int64_t cpu);
long cload_stack(int coroutine, int stack, int filled, int64_t cpu);
*/
import "C"

import "time"

// Frames runs cload_first_half and cload_second_half at every other tick, and returns their CPU time.
func Frames(n int, tick time.Duration) (first, second time.Duration) {
	var used [2]C.int64_t
	C.cload_frames(C.int(n), C.int64_t(tick), &used[0])
	return time.Duration(used[0]), time.Duration(used[1])
}

// Masked computes with all signals blocked.
func Masked(cpu time.Duration) { C.cload_masked(C.int64_t(cpu)) }

// OnStack computes in cload_on_stack, on a thread or a coroutine with a stack of that size of which
// it fills a part. It returns how many bytes below a coroutine's stack have changed, or -1 if the
// system refuses the size.
func OnStack(coroutine bool, size, filled int, cpu time.Duration) int {
	var flag C.int
	if coroutine {
		flag = 1
	}
	return int(C.cload_stack(flag, C.int(size), C.int(filled), C.int64_t(cpu)))
}
