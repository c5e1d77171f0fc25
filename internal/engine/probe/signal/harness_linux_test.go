//go:build amd64 || arm64

package signal

import (
	"os"
	"runtime"
	"testing"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/selfperf/selfperf/internal/event"
	"github.com/selfperf/selfperf/internal/goruntime"
	"github.com/selfperf/selfperf/internal/platform/clock"
	"github.com/selfperf/selfperf/internal/sample"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// await runs done until it is true. The deadline only ends a test that has failed.
func await(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !done(); {
		if time.Now().After(deadline) {
			t.Fatalf("waited in vain for %s", what)
		}
	}
}

// usual returns the settings of a default event, and locks the test to its thread.
func usual(t *testing.T) Config {
	t.Helper()
	runtime.LockOSThread()
	t.Cleanup(runtime.UnlockOSThread)
	layout, err := goruntime.Load()
	must(t, err)
	wake, err := unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
	must(t, err)
	t.Cleanup(func() { unix.Close(wake) })
	return Config{Layout: layout, WakeFD: wake, StackSize: event.DefaultStackSize, MaxStack: event.DefaultMaxStack, KernelCopy: true}
}

func open(t *testing.T, cfg Config) *Buffer {
	t.Helper()
	b, err := Open(cfg)
	must(t, err)
	t.Cleanup(func() { must(t, b.Close()) })
	return b
}

// startTimer samples a thread at each tick until the test ends.
func startTimer(t *testing.T, b *Buffer, tid int) {
	t.Helper()
	timer, err := clock.NewThreadTimer(tid, Number, uintptr(b.Cookie()))
	must(t, err)
	t.Cleanup(func() { must(t, timer.Delete()) })
	must(t, timer.Set(1, time.Millisecond))
}

// send makes the calling thread take a signal like a timer's before it returns.
// Its record has n for Expiries.
//
// It is lost if the runtime's own signal is pending at that instant. The runtime
// sends about one in 10 ms and this takes microseconds, so tests that count allow
// for a loss of one in ten.
func send(b *Buffer, n int) {
	info := siginfo{signo: int32(Number), code: -2, overrun: uint32(n - 1), value: b.Cookie()}
	_, _, errno := unix.RawSyscall6(unix.SYS_RT_TGSIGQUEUEINFO, uintptr(os.Getpid()), uintptr(unix.Gettid()),
		uintptr(Number), uintptr(unsafe.Pointer(&info)), 0, 0)
	if errno != 0 {
		panic(errno)
	}
}

// drain calls f, which may be nil, with each record, and returns their number.
func drain(b *Buffer, f func(*Record, *sample.Raw)) (n int) {
	b.Drain(nil, func(records []*Record, _ bool) {
		n = len(records)
		for i := 0; f != nil && i < n; i++ {
			var raw sample.Raw
			b.Decode(records[i], &raw)
			f(records[i], &raw)
		}
	})
	return n
}

//go:noinline
func descend(depth int, f func()) {
	if depth == 0 {
		f()
		return
	}
	descend(depth-1, f)
}
