//go:build amd64 || arm64

package sampler

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/selfperf/selfperf/internal/engine/probe/signal"
	"github.com/selfperf/selfperf/internal/event"
	"github.com/selfperf/selfperf/internal/platform/clock"
	"github.com/selfperf/selfperf/internal/platform/perf"
	"github.com/selfperf/selfperf/internal/sample"
	"github.com/selfperf/selfperf/internal/stitch"
)

// A sample of the perf engine has two halves. The kernel writes its record and
// sends a signal; the handler runs when the thread next returns to user mode, and
// writes its own. No user code runs between the two, so the half that belongs to a
// kernel record is the thread's next one from the handler, if that has the same
// registers. Several samples in one system call share it.

const (
	// handlerPatience is how long a kernel record waits for its other half.
	handlerPatience = 200 * time.Millisecond
	// closeBehind is a delay in which a thread cannot have got back to the same
	// registers through a sample whose other half is missing.
	closeBehind = 50 * time.Microsecond
)

// fromHandler takes all records of the signal handler. The kernel's records that
// they belong to were written before them, so those are in the rings.
func (s *Stream) fromHandler(records []*signal.Record, whole bool) {
	dropped := int64(s.buffer.Dropped())
	if s.doubts--; !whole || dropped > 0 {
		s.doubts = 2
	}
	if dropped > 0 {
		s.droppedAt = clock.Monotonic()
	}
	slices.SortFunc(records, func(a, b *signal.Record) int { return cmp.Compare(a.Time(), b.Time()) })
	for _, r := range records {
		t := s.threads[r.TID()]
		if t == nil {
			continue
		}
		if t.ring != nil && s.probe == signalProbe {
			s.readRing(t, r.Time(), r)
		}
		if r.FromTimer() {
			s.fromTimer(t, r)
		}
	}
	if dropped > 0 && !s.rings {
		s.lose(dropped, 0)
	}
}

func (s *Stream) fromTimer(t *thread, r *signal.Record) {
	var value int64
	inKernel := len(t.events) > 0
	switch {
	case inKernel && s.kernelTicks:
		value = s.kernelTickValue(t, r)
	case inKernel: // the thread has moved to a perf event since
	default:
		value = s.timerValue(t, r)
	}
	// The clock has run on through records that were dropped, and their time is not
	// this stack's.
	if usual := max(s.stride(), s.env.tick) + s.env.tick; t.timerAt < s.droppedAt && value > 2*usual {
		value = max(s.period, usual-usual%s.period)
	}
	t.timerAt = r.Time()
	if value > 0 {
		s.buffer.Decode(r, &s.raw)
		s.raw.InKernel = inKernel
	}
	s.emit(t, &s.raw, value)
}

// readRest takes the kernel's records for which no probe's record will come.
func (s *Stream) readRest(t *thread) {
	if t.ring == nil || t.ring.Empty() {
		return
	}
	until := s.readAt
	switch {
	case s.closing || s.probe == noProbe || slices.Contains(s.gone, t):
		until = math.MaxInt64
	case s.probe == signalProbe:
		if until -= int64(handlerPatience); t.ring.Used() > t.ring.Size()/2 {
			until = s.readAt
		}
	}
	s.readRing(t, until, nil)
}

// readRing takes a thread's records up to a time. Next is the handler's record that
// follows them, or nil. It reads no more than one ring's worth, as the thread may
// write as fast as we read.
func (s *Stream) readRing(t *thread, until int64, next *signal.Record) {
	scratch, rec, broken := s.env.scratchBuffer(), &s.record, t.ring.Broken()
	if t.ring.Size()-t.ring.Used() < s.recordBytes() {
		t.held.fullAt = clock.Monotonic()
	}
	for left := t.ring.Used(); left > 0; {
		bytes := t.ring.Peek(scratch)
		if bytes == nil {
			s.loseRecords(t, int64(t.ring.Broken()-broken))
			return
		}
		left -= len(bytes)
		switch err := s.layout.Decode(bytes, rec); {
		case err != nil:
			s.loseRecords(t, 1)
		case rec.Time > until:
			return
		case rec.Type == perf.Sample:
			s.fromKernel(t, rec, next)
		case rec.Type == perf.Switch:
			s.switched(t, rec)
		case rec.Type == perf.Throttle:
			s.noteThrottle()
		case rec.Type == perf.Lost:
			t.dropsTold += int64(rec.Lost)
			t.held.forget()
			s.noteDrops(t, t.dropsTold)
		case rec.Type == perf.LostSamples:
			s.loseRecords(t, int64(rec.Lost))
		}
		t.ring.Consume()
	}
}

func (s *Stream) fromKernel(t *thread, rec *perf.Record, next *signal.Record) {
	if s.cfg.Event.Kind == event.OffCPU {
		t.held.keep(s.unprobed(rec))
		return
	}
	raw, value := &s.raw, s.eventValue(t, rec.Time, int64(rec.Period))
	switch {
	case value == 0:
	case next != nil && s.belongs(rec, next):
		s.joined(rec, next)
	case s.doubts <= 0 && t.held.belongs(rec):
		raw = t.held.take()
	default:
		s.unprobed(rec)
	}
	s.emit(t, raw, value)
}

func (s *Stream) belongs(rec *perf.Record, r *signal.Record) bool {
	// The kernel steps back over the instruction of a system call that it restarts.
	const longestSyscall = 4
	return rec.HasRegs && rec.Regs.R[stitch.Arch().SP()] == r.SP() && rec.Regs.PC-r.PC() <= longestSyscall &&
		(s.doubts <= 0 || r.Time()-rec.Time < int64(closeBehind))
}

// joined makes s.raw of both halves.
func (s *Stream) joined(rec *perf.Record, r *signal.Record) *sample.Raw {
	raw := &s.raw
	s.buffer.Decode(r, raw)
	raw.Time, raw.InKernel, raw.Kernel, raw.Branches = rec.Time, rec.InKernel, rec.Kernel, rec.Branches
	return raw
}

// unprobed makes s.raw of the kernel's record alone.
func (s *Stream) unprobed(rec *perf.Record) *sample.Raw {
	raw := &s.raw
	raw.Meta = sample.Meta{Time: rec.Time, TID: rec.TID, Untagged: true}
	raw.InKernel, raw.Kernel, raw.Branches = rec.InKernel, rec.Kernel, rec.Branches
	raw.HasRegs, raw.Regs, raw.Probed = rec.HasRegs, rec.Regs, false
	raw.System = sample.View{Addr: rec.Regs.R[stitch.Arch().SP()], Bytes: rec.Stack}
	raw.Go, raw.VDSOPC, raw.VDSOSP, raw.Callback = sample.Goroutine{}, 0, 0, 0
	raw.Chain = rec.User[min(1, len(rec.User)):]
	return raw
}
