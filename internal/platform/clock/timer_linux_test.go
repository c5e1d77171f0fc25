//go:build amd64 || arm64

package clock

import (
	"errors"
	"runtime"
	"testing"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// The main thread never ends, so keep the tests' goroutines off it.
func init() { runtime.LockOSThread() }

// startThread runs f on a thread of its own, which ends when stop is called.
func startThread(f func()) (tid int, stop func()) {
	tids, done := make(chan int), make(chan bool)
	go func() {
		runtime.LockOSThread()
		f()
		tids <- unix.Gettid()
		<-done
	}()
	tid = <-tids
	return tid, func() {
		close(done)
		for alive := true; alive; _, alive = ThreadCPU(tid) {
			time.Sleep(time.Millisecond)
		}
	}
}

func spin(d time.Duration) {
	start, _ := ThreadCPU(0)
	for now := start; now-start < d; {
		now, _ = ThreadCPU(0)
	}
}

// siginfo is siginfo_t for SI_TIMER.
type siginfo struct {
	signo, _, code, _, timer, overrun int32
	value                             uintptr
	_                                 [96]byte
}

func TestTimers(t *testing.T) {
	const signo, siTimer = unix.SIGURG + 20, -2
	runtime.LockOSThread() // the thread ends with the test, and its mask with it
	set := unix.Sigset_t{Val: [16]uint64{1 << (signo - 1)}}
	must(t, unix.PthreadSigmask(unix.SIG_BLOCK, &set, nil))
	timer, err := NewThreadTimer(unix.Gettid(), signo, 0x1234_5678_9abc)
	must(t, err)
	before := ProcessTicks()
	must(t, timer.Set(time.Millisecond, 2*time.Millisecond))
	// Ticks can miss a thread on a busy machine, so work until one has not.
	var info siginfo
	for try := 0; info.signo == 0 && try < 200; try++ {
		spin(20 * time.Millisecond)
		_, _, _ = unix.Syscall6(unix.SYS_RT_SIGTIMEDWAIT, uintptr(unsafe.Pointer(&set)), uintptr(unsafe.Pointer(&info)), uintptr(unsafe.Pointer(new(unix.Timespec))), 8, 0, 0)
	}
	most := int32((ProcessTicks() - before) / (2 * time.Millisecond))
	if info.code != siTimer || Timer(info.timer) != timer || info.value != 0x1234_5678_9abc || info.overrun > most+10 {
		t.Errorf("timer %d gave %+v, after %d periods", timer, info, most)
	}
	must(t, timer.Delete())
	if err := timer.Set(1, 1); !errors.Is(err, unix.EINVAL) {
		t.Errorf("setting a deleted timer: %v", err)
	}
	tid, stop := startThread(func() {})
	stop()
	if _, err := NewThreadTimer(tid, signo, 0); !errors.Is(err, unix.EINVAL) {
		t.Errorf("a timer on an ended thread: %v", err)
	}
}
