//go:build amd64 || arm64

package sampler

import (
	"cmp"
	"errors"
	"math/rand/v2"
	"os"
	"runtime"

	"golang.org/x/sys/unix"

	"github.com/selfperf/selfperf/internal/event"
	"github.com/selfperf/selfperf/internal/platform/clock"
	"github.com/selfperf/selfperf/internal/platform/perf"
)

// thread is what samples one thread for one stream.
type thread struct {
	tid int32

	events  []*perf.Event // one for each PMU; all write to the first one's ring
	ring    *perf.Ring
	past    *perf.BackwardRing
	locked  int
	watched bool
	// Its events count between these times. Each is 0 until it has come.
	from, until int64

	timer    clock.Timer
	hasTimer bool

	account
	held  held
	usage usage
}

// Started implements threads.Listener.
func (s *Stream) Started(tid int32, isNew bool) {
	t := &thread{tid: tid}
	s.threads[tid] = t
	if s.cfg.Event.Kind == event.CPU {
		// A first sample that always came after a whole period would miss short threads.
		t.credit = rand.Int64N(s.period)
		if t.markClock(); isNew {
			t.credit += min(t.cpuMark, int64(mostUnseen))
		}
	}
	t.usage.fell = s.allFell()
	s.arm(t, !t.usage.fell, s.densePeriod())
}

func (t *thread) markClock() {
	used, _ := clock.ThreadCPU(int(t.tid)) // 0 for a thread that has ended
	t.cpuMark, t.systemMark, t.covered = int64(used), -1, 0
}

// Exited implements threads.Listener.
func (s *Stream) Exited(tid int32) {
	if t := s.threads[tid]; t != nil {
		s.gone, t.until = append(s.gone, t), clock.Monotonic()
	}
}

// reap frees the threads that have ended, whose samples have been read.
func (s *Stream) reap() {
	for _, t := range s.gone {
		s.disarm(t)
		if s.threads[t.tid] == t {
			delete(s.threads, t.tid)
		}
	}
	clear(s.gone)
	s.gone = s.gone[:0]
}

// trial shows that a thread can be sampled, so that an engine that cannot run is
// an error and not an empty profile.
func (s *Stream) trial() error {
	if s.processWide {
		return nil
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	t := &thread{tid: int32(unix.Gettid())}
	defer s.disarm(t)
	if len(s.attrs) == 0 {
		return s.makeTimer(t)
	}
	err := s.openEvents(t, s.period)
	if s.clock && isShortage(err) {
		return nil // timers will stand in, and Info will say so
	}
	return err
}

var (
	errDescriptors = os.NewSyscallError("perf_event_open", unix.EMFILE)
	errLocked      = os.NewSyscallError("mmap", unix.EPERM)
)

func isShortage(err error) bool {
	call, failed := errors.AsType[*os.SyscallError](err)
	return errors.Is(err, unix.EMFILE) || errors.Is(err, unix.ENFILE) || failed && call.Syscall == "mmap"
}

// clockThreads is how many threads get perf events for CPU time. No more than the
// processors can be busy at once, and the busy ones take the places of the idle.
func clockThreads() int { return 32 + 2*runtime.NumCPU() }

// arm starts sampling a thread: by perf events if they are wanted and can be had,
// and otherwise by a timer. A perf event for CPU time begins at the period first.
func (s *Stream) arm(t *thread, perfWanted bool, first int64) {
	what := "samples of some threads"
	if s.clock {
		what = "kernel frames of some threads, which have timers instead"
		perfWanted = perfWanted && len(s.perfed) < clockThreads()
	}
	if perfWanted && len(s.attrs) > 0 && (!s.deaf || s.probe != signalProbe) {
		err := s.startEvents(t, first)
		if errors.Is(err, unix.ESRCH) {
			return
		}
		if err != nil {
			s.trouble(what, err)
		}
	}
	if !s.clock || s.deaf || len(t.events) > 0 && !s.kernelTicks {
		return
	}
	if err := s.startTimer(t); err != nil {
		if _, alive := clock.ThreadCPU(int(t.tid)); alive {
			s.trouble("samples of some threads", err)
		}
	}
}

// silence stops a thread's samples, and leaves those that were taken to be read.
func (s *Stream) silence(t *thread) {
	s.stopTimer(t)
	for _, e := range t.events {
		_ = e.Disable()
	}
	t.until = cmp.Or(t.until, clock.Monotonic())
}

func (s *Stream) disarm(t *thread) {
	s.stopTimer(t)
	s.closeEvents(t)
}
