package clock

import (
	"os"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Timer is a POSIX timer on [ThreadTicks]. The kernel checks CPU timers only at ticks, and on
// that clock each tick that finds the thread is as likely as any other to be the one. Periods that
// were skipped are in si_overrun. The value is the kernel's id, which si_timerid repeats. Timers do not survive fork or exec.
type Timer int32

// sigevent is struct sigevent, which is 64 bytes everywhere.
type sigevent struct {
	value              uintptr
	signo, notify, tid int32
	_                  [64 - 12 - unsafe.Sizeof(uintptr(0))]byte
}

const notifyThread = 4 // SIGEV_THREAD_ID

// NewThreadTimer makes a stopped timer for one of our threads. It
// signals that thread, with SI_TIMER in si_code and value in si_value. A thread
// that has ended gives EINVAL, and reaching RLIMIT_SIGPENDING gives EAGAIN.
func NewThreadTimer(tid int, signo syscall.Signal, value uintptr) (Timer, error) {
	var t Timer
	clock, ev := cpuClock(tid, ofThread|byTicks), &sigevent{value: value, signo: int32(signo), notify: notifyThread, tid: int32(tid)}
	// The kernel uses the pointers in this file only during each call.
	if _, _, errno := unix.RawSyscall(unix.SYS_TIMER_CREATE, uintptr(clock), uintptr(unsafe.Pointer(ev)), uintptr(unsafe.Pointer(&t))); errno != 0 {
		return -1, os.NewSyscallError("timer_create", errno)
	}
	return t, nil
}

// Set makes the timer fire after first, and then every interval. A first of 0 stops
// it. A thread that has ended gives ESRCH.
func (t Timer) Set(first, interval time.Duration) error {
	spec := unix.ItimerSpec{Value: unix.NsecToTimespec(int64(first)), Interval: unix.NsecToTimespec(int64(interval))}
	if _, _, errno := unix.RawSyscall6(unix.SYS_TIMER_SETTIME, uintptr(t), 0, uintptr(unsafe.Pointer(&spec)), 0, 0, 0); errno != 0 {
		return os.NewSyscallError("timer_settime", errno)
	}
	return nil
}

// Delete frees the timer, which outlives its thread. Call it once: ids are reused.
func (t Timer) Delete() error {
	if _, _, errno := unix.RawSyscall(unix.SYS_TIMER_DELETE, uintptr(t), 0, 0); errno != 0 {
		return os.NewSyscallError("timer_delete", errno)
	}
	return nil
}
