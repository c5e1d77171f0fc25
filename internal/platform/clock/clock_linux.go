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
	ns, ok := readClock(cpuClock(tid, ofThread|exact))
	return time.Duration(ns), ok
}

// ThreadTicks is ThreadCPU as the scheduler's tick counts it: the length of all ticks that
// have found the thread running.
func ThreadTicks(tid int) (time.Duration, bool) {
	ns, ok := readClock(cpuClock(tid, ofThread|byTicks))
	return time.Duration(ns), ok
}

// ThreadUserTicks is the part of ThreadTicks that found the thread in user mode.
func ThreadUserTicks(tid int) time.Duration {
	ns, _ := readClock(cpuClock(tid, ofThread|byUserTicks))
	return time.Duration(ns)
}

// ProcessTicks is ThreadTicks for all threads, past and present.
func ProcessTicks() time.Duration {
	ns, _ := readClock(cpuClock(0, byTicks))
	return time.Duration(ns)
}

// The kernel's CPUCLOCK_PROF, CPUCLOCK_VIRT, CPUCLOCK_SCHED and CPUCLOCK_PERTHREAD_MASK.
const byTicks, byUserTicks, exact, ofThread = 0, 1, 2, 4

// cpuClock is the kernel's MAKE_PROCESS_CPUCLOCK.
func cpuClock(id int, kind int32) int32 { return ^int32(id)<<3 | kind }

// readClock cannot block, so it does not tell the scheduler.
func readClock(clock int32) (int64, bool) {
	var ts unix.Timespec
	_, _, errno := unix.RawSyscall(unix.SYS_CLOCK_GETTIME, uintptr(clock), uintptr(unsafe.Pointer(&ts)), 0)
	return ts.Nano(), errno == 0
}
