package clock

import (
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// ProcessCPU returns the CPU time of all threads, past and present.
func ProcessCPU() time.Duration {
	ns, _ := readClock(unix.CLOCK_PROCESS_CPUTIME_ID) // this clock always exists
	return time.Duration(ns)
}

// ThreadCPU returns the CPU time of one of our threads, or for 0 of the calling
// one. It is false if there is no such thread in this process.
func ThreadCPU(tid int) (time.Duration, bool) {
	ns, ok := readClock(threadClock(tid))
	return time.Duration(ns), ok
}

// threadClock is the kernel's MAKE_THREAD_CPUCLOCK(tid, CPUCLOCK_SCHED).
func threadClock(tid int) int32 { return ^int32(tid)<<3 | 6 }

// readClock cannot block, so it does not tell the scheduler.
func readClock(clock int32) (int64, bool) {
	var ts unix.Timespec
	_, _, errno := unix.RawSyscall(unix.SYS_CLOCK_GETTIME, uintptr(clock), uintptr(unsafe.Pointer(&ts)), 0)
	return ts.Nano(), errno == 0
}
