//go:build amd64 || arm64

package signal

import (
	"context"
	"math/rand/v2"
	"os"
	"runtime"
	"runtime/pprof"
	"sync/atomic"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/selfperf/selfperf/internal/goruntime"
	"github.com/selfperf/selfperf/internal/platform/clock"
)

// Sender samples between the scheduler's ticks. Its thread wakes at random times, and signals
// the threads that are running Go, as the runtime does to preempt them.
//
// It must wake when it meant to, or it would only see the moments at which the program leaves it
// room. So it does its work inside what the runtime takes for one long system call, where it
// needs no P, and asks the kernel for a short time slice, with which it preempts others.
type Sender struct {
	machines *goruntime.Machines
	interval int64
	done     chan struct{}
	stopped  atomic.Uint32 // a futex

	// The sending thread's own. They are here so that its stack stays small.
	targets []target
	pid     uintptr
	random  uint64
	slot    int64 // when the interval of the next wake-up begins
	pause   unix.Timespec
	info    siginfo
}

type target struct {
	goruntime.Machine
	crossings uint64
}

// siginfo is siginfo_t as a timer fills it.
type siginfo struct {
	signo, _, code, _, _ int32
	overrun              uint32
	value                uint64
	_                    [96]byte
}

// A Sender's signal looks like a timer's, but si_overrun has this bit, and below it the time of
// sending in units of 1024 ns.
const sentBit = 1 << 31

// StartSender signals once in each interval. ShortSlice allows it to call sched_setattr.
func (b *Buffer) StartSender(machines *goruntime.Machines, interval time.Duration, shortSlice bool) *Sender {
	const siTimer = -2
	s := &Sender{
		machines: machines, interval: int64(interval), done: make(chan struct{}), pid: uintptr(os.Getpid()),
		random: rand.Uint64() | 1, info: siginfo{signo: int32(Number), code: siTimer, value: b.cookie},
	}
	go s.run(shortSlice)
	return s
}

// Stop returns once no more signals will be sent.
func (s *Sender) Stop() {
	s.stopped.Store(1)
	_, _, _ = unix.RawSyscall(unix.SYS_FUTEX, uintptr(unsafe.Pointer(&s.stopped)), futexWake, 1)
	<-s.done
}

const futexWait, futexWake = 128, 129 // the private ones

func (s *Sender) run(shortSlice bool) {
	defer close(s.done)
	pprof.SetGoroutineLabels(context.Background())
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if shortSlice {
		defer shortenSlice()()
	}
	s.slot = clock.Monotonic()
	for s.stopped.Load() == 0 {
		s.targets = s.targets[:0]
		for _, m := range s.machines.Append(nil) {
			_, crossings := s.machines.RunsGo(m)
			s.targets = append(s.targets, target{m, crossings})
		}
		s.sendUntilNewThread()
	}
}

// shortenSlice has an effect since Linux 6.12. Older schedulers favour a waking thread anyway.
func shortenSlice() (undo func()) {
	attr, err := unix.SchedGetAttr(0, 0)
	if err != nil || attr.Policy != unix.SCHED_NORMAL {
		return func() {}
	}
	set := func(slice time.Duration) {
		attr.Runtime = uint64(slice)
		_ = unix.SchedSetAttr(0, attr, 0)
	}
	set(100 * time.Microsecond)
	return func() { set(0) }
}

// The runtime keeps these names open to other packages: see go.dev/issue/67401.
//
//go:linkname entersyscallblock runtime.entersyscallblock
func entersyscallblock()

//go:linkname exitsyscall runtime.exitsyscall
func exitsyscall()

// sendUntilNewThread and all that it calls may not grow the stack, write a pointer or be
// instrumented.
//
//go:nosplit
//go:norace
//go:nocheckptr
func (s *Sender) sendUntilNewThread() {
	entersyscallblock()
	for s.sleep() {
		for i := range s.targets {
			t := &s.targets[i]
			// A thread that calls C, or is called from it, could be asleep there before the signal arrives.
			if runs, crossings := s.machines.RunsGo(t.Machine); runs && crossings == t.crossings {
				s.info.overrun = sentBit | uint32(clock.Monotonic()>>10)
				_, _, _ = syscall.RawSyscall6(unix.SYS_RT_TGSIGQUEUEINFO, s.pid, uintptr(s.machines.Thread(t.Machine)),
					uintptr(Number), uintptr(unsafe.Pointer(&s.info)), 0, 0)
			} else {
				t.crossings = crossings
			}
		}
		if !s.machines.IsNewest(s.targets[0].Machine) {
			break
		}
	}
	exitsyscall()
}

// sleep waits for a random point of the next interval, and is false after Stop.
//
//go:nosplit
//go:norace
//go:nocheckptr
func (s *Sender) sleep() bool {
	s.random ^= s.random << 13
	s.random ^= s.random >> 7
	s.random ^= s.random << 17
	now := clock.Monotonic()
	s.slot = max(s.slot, now-s.interval) // what was overslept is not made up for
	due := s.slot + int64(s.random%uint64(s.interval))
	s.slot += s.interval
	stopped := (*uint32)(unsafe.Pointer(&s.stopped))
	for ; now < due && *stopped == 0; now = clock.Monotonic() {
		s.pause.Sec, s.pause.Nsec = (due-now)/1e9, (due-now)%1e9
		_, _, _ = syscall.RawSyscall6(unix.SYS_FUTEX, uintptr(unsafe.Pointer(stopped)), futexWait, 0, uintptr(unsafe.Pointer(&s.pause)), 0, 0)
	}
	return *stopped == 0
}
