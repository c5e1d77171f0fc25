//go:build amd64 || arm64

package sampler

import (
	"math"
	"time"

	"github.com/selfperf/selfperf/internal/engine/probe/signal"
	"github.com/selfperf/selfperf/internal/event"
	"github.com/selfperf/selfperf/internal/platform/clock"
	"github.com/selfperf/selfperf/internal/sample"
)

// account turns what triggered a thread's samples into their values.
//
// CPU time is handed on in whole periods. Each sample adds the time that it stands
// for to a credit, and takes the whole periods out; one that finds none is dropped.
// The credit starts at random within a period, so a thread of any length is
// counted rightly on average.
//
// A perf event cannot start in the middle of a period. So it starts dense, at a
// fraction of the period, and the credit thins its samples out, until the thread
// has shown that it will last.
type account struct {
	credit     int64
	denseUntil int64 // samples up to this time stand for the dense period
	denseLeft  int
	movedAt    int64 // when its sampling last started anew

	cpuMark    int64 // the thread's CPU clock at its timer's last sample, or when it was armed
	systemMark int64 // likewise its time in the kernel by ticks, or -1
	timerAt    int64 // when that timer's last sample was taken
	covered    int64 // what perf events have accounted for since cpuMark

	scaler scaler
	// Records that its ring had no room for: those that LOST records have told of, and
	// those that were reported.
	dropsTold, drops int64
}

const (
	denseShare   = 8
	denseSamples = 10 * denseShare

	// mostUnseen bounds the time that a new thread has used before we knew of it, and
	// that its first sample stands for.
	mostUnseen = 100 * time.Millisecond
)

// stride is the CPU time between two samples: the period, or a multiple of it if
// the overhead budget demands that.
func (s *Stream) stride() int64 { return s.period * s.governor.slowdown }

func (s *Stream) densePeriod() int64 {
	if s.cfg.RecorderBytes != 0 {
		return s.stride()
	}
	return min(s.stride(), max(s.period/denseShare, int64(time.Millisecond)))
}

func (s *Stream) hasDenseSamples() bool {
	for _, t := range s.perfed {
		if t.denseUntil == math.MaxInt64 && t.usage.round == s.round {
			return true
		}
	}
	return false
}

// slowDown ends the dense start of a thread that has had its samples.
func (s *Stream) slowDown(t *thread) {
	if t.denseUntil != math.MaxInt64 || t.denseLeft > 0 {
		return
	}
	if t.events[0].SetPeriod(uint64(s.stride())) == nil {
		t.denseUntil = clock.Monotonic()
		s.advance(t)
	}
}

// advance credits a perf event with the part of a stride in which it will end.
func (s *Stream) advance(t *thread) { t.credit += s.stride() / 2 }

// holdToClock takes back what a thread's samples have claimed beyond its CPU clock. A
// perf event's clock runs on while a hypervisor has taken the processor away.
func (s *Stream) holdToClock(t *thread) {
	if !s.clock || s.kernelTicks || t.usage.round != s.round {
		return
	}
	if used, alive := clock.ThreadCPU(int(t.tid)); alive {
		lead := max(0, t.cpuMark+t.covered-int64(used))
		t.credit, t.covered = t.credit-lead, t.covered-lead
	}
}

// eventValue returns what a sample of a perf event stands for. The period is the
// kernel's word, which for a clock does not follow changes.
func (s *Stream) eventValue(t *thread, at, period int64) int64 {
	switch {
	case t == nil:
		return period
	case s.cfg.Event.Kind == event.Hardware:
		return s.scaled(t, period)
	case s.cfg.Event.Kind != event.CPU:
		return period
	case at <= t.movedAt:
		return 0 // it was taken at another rate, so its time is left to [unsampled]
	case at <= t.denseUntil:
		period = s.densePeriod()
		t.denseLeft--
	default:
		period = s.stride()
	}
	t.covered += period
	return s.charge(t, period)
}

func (s *Stream) charge(t *thread, cpu int64) int64 {
	t.credit += cpu
	whole := max(0, t.credit-t.credit%s.period)
	t.credit -= whole
	return whole
}

// timerValue returns what a timer's record stands for, by the thread's CPU clock:
// the kernel checks timers only at its ticks, so one signal may be for many periods.
func (s *Stream) timerValue(t *thread, r *signal.Record) int64 {
	used := r.CPUTime() - t.cpuMark
	if used <= 0 || r.Time() <= t.movedAt {
		return 0 // it was sent before the timer was last set
	}
	t.cpuMark = r.CPUTime()
	return s.charge(t, used)
}

// kernelTickValue is timerValue beside a perf event that sees only user mode. A tick
// that found the thread in the kernel stands for the time that the event has not
// accounted for.
func (s *Stream) kernelTickValue(t *thread, r *signal.Record) int64 {
	inKernel, known := r.SystemTime()-t.systemMark, t.systemMark >= 0
	t.systemMark = r.SystemTime()
	missed := r.CPUTime() - t.cpuMark - t.covered
	if !known || inKernel <= 0 || missed <= 0 {
		return 0
	}
	t.cpuMark, t.covered = r.CPUTime(), 0
	// The time between such ticks is exponential, and exceeds six times its mean once
	// in 400 times. More than that went missing in some other way.
	return s.charge(t, min(missed, 6*inKernel))
}

// coverLost keeps the time of lost samples from being taken for time in the kernel.
func (s *Stream) coverLost(t *thread, count int64) {
	if s.kernelTicks {
		t.covered += count * s.stride()
	}
}

// emit hands on a sample of thread t, which may be nil, unless its value is 0.
func (s *Stream) emit(t *thread, raw *sample.Raw, value int64) {
	if value > 0 {
		raw.Count, raw.Value = 1, value
		// On arm64 the kernel gives the place of an event of its own, and then finds it on the stack.
		if k := raw.Kernel; len(k) > 1 && k[0] == k[1] && s.cfg.Event.NeedsKernel() {
			raw.Kernel = k[1:]
		}
		s.ledger.sampled += value
		s.cfg.Sink.Raw(raw)
	}
	s.noteSample(t, value)
}
