// Package native takes page faults in and beneath C code.
package native

/*
#cgo CFLAGS: -O1 -fno-omit-frame-pointer
#include <stdint.h>
void fault_in_c(char *page, uint64_t mark, uint64_t *where);
int fault_on_thread(char *page, uint64_t mark, uint64_t *where);
void call_back(uintptr_t handle, uint64_t mark, uint64_t *where);
*/
import "C"

import (
	"runtime/cgo"
	"unsafe"
)

// Mark is a word that the C code keeps in its outermost frame. Each function
// returns the address of that word.
const Mark = 0x5e1f9e4f5e1f9e4f

// Fault writes to page in C, under a frame with 20,000 unused bytes.
//
//go:noinline
func Fault(page *byte) uint64 {
	var where C.uint64_t
	C.fault_in_c((*C.char)(unsafe.Pointer(page)), Mark, &where)
	return uint64(where)
}

// FaultOnThread does the same on a new thread that Go knows nothing of.
func FaultOnThread(page *byte) uint64 {
	var where C.uint64_t
	if C.fault_on_thread((*C.char)(unsafe.Pointer(page)), Mark, &where) != 0 {
		panic("no thread could be made")
	}
	return uint64(where)
}

// CallBack has C call f.
//
//go:noinline
func CallBack(f func()) uint64 {
	var where C.uint64_t
	handle := cgo.NewHandle(f)
	defer handle.Delete()
	C.call_back(C.uintptr_t(handle), Mark, &where)
	return uint64(where)
}

//export runHandle
func runHandle(handle C.uintptr_t) { cgo.Handle(handle).Value().(func())() }
