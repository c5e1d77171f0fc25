//go:build amd64 || arm64

package goruntime

import (
	"runtime"
	"syscall"
	"unsafe"
)

// The runtime promises to keep these two functions (go.dev/issue/67401).

//go:linkname entersyscallblock runtime.entersyscallblock
func entersyscallblock()

//go:linkname exitsyscall runtime.exitsyscall
func exitsyscall()

// run gives its processor away for the length of the loop. The collector sees this frame, and
// none beneath it.
//
//go:nosplit
//go:noinline
func (l *Lookout) run() {
	growStack()
	entersyscallblock()
	l.loop()
	exitsyscall()
	runtime.KeepAlive(l)
}

// growStack leaves room for the loop. The stack cannot shrink again: that needs the goroutine
// to stop at a function's prologue, and is never done in a system call.
//
//go:noinline
func growStack() {
	var room [16 << 10]byte
	runtime.KeepAlive(&room)
}

// FUTEX_WAIT and FUTEX_WAKE, with FUTEX_PRIVATE_FLAG.
const futexWaitPrivate, futexWakePrivate = 128, 129

// futexWait returns after the time, or when the word has another value, or for no reason.
//
//go:nosplit
func futexWait(word *uint32, value uint32, nanoseconds int64, timespec *[2]int64) {
	timespec[0], timespec[1] = nanoseconds/1e9, nanoseconds%1e9
	_, _, _ = syscall.RawSyscall6(syscall.SYS_FUTEX, uintptr(unsafe.Pointer(word)), futexWaitPrivate, uintptr(value),
		uintptr(unsafe.Pointer(timespec)), 0, 0)
}

func futexWake(word *uint32) {
	_, _, _ = syscall.RawSyscall6(syscall.SYS_FUTEX, uintptr(unsafe.Pointer(word)), futexWakePrivate, 1, 0, 0, 0)
}

// threadCPU reads the clock MAKE_THREAD_CPUCLOCK(tid, CPUCLOCK_SCHED).
//
//go:nosplit
func threadCPU(tid int32, timespec *[2]int64) uint64 {
	timespec[0], timespec[1] = 0, 0
	_, _, _ = syscall.RawSyscall6(syscall.SYS_CLOCK_GETTIME, uintptr(^tid<<3|6), uintptr(unsafe.Pointer(timespec)), 0, 0, 0, 0)
	return uint64(timespec[0]*1e9 + timespec[1])
}

//go:nosplit
func writeEvent(fd int, buf *[2]int64) {
	buf[0] = 1
	_, _, _ = syscall.RawSyscall6(syscall.SYS_WRITE, uintptr(fd), uintptr(unsafe.Pointer(buf)), 8, 0, 0, 0)
}
