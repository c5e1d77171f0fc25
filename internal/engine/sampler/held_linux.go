//go:build amd64 || arm64

package sampler

import (
	"cmp"

	"github.com/selfperf/selfperf/internal/event"
	"github.com/selfperf/selfperf/internal/platform/perf"
	"github.com/selfperf/selfperf/internal/sample"
	"github.com/selfperf/selfperf/internal/stitch"
)

// held is a thread's latest sample, where a later record of the kernel gives its
// value: that the hit passed a tracepoint's filter, or that the thread is back on a
// CPU.
type held struct {
	raw   *sample.Raw // its slices are its own, and are reused
	valid bool
	offAt int64 // since when the thread is off the CPU and not yet charged, or 0
	// fullAt is when its ring was last seen to be full, and so may have dropped a record.
	fullAt int64
}

func (h *held) keep(from *sample.Raw) {
	if h.raw == nil {
		h.raw = new(sample.Raw)
	}
	h.raw.CopyFrom(from)
	h.valid = true
}

func (h *held) take() *sample.Raw {
	h.valid = false
	return h.raw
}

func (h *held) forget() { h.valid, h.offAt = false, 0 }

// belongs reports whether the kernel wrote rec for the hit that is held. The program
// runs for every hit, just before the kernel writes, so unless it has lost samples its
// latest is that one.
func (h *held) belongs(rec *perf.Record) bool {
	sp := stitch.Arch().SP()
	return h.valid && rec.HasRegs && rec.Regs.R[sp] == h.raw.Regs.R[sp] && rec.Regs.PC == h.raw.Regs.PC
}

// drainProgram takes all samples of the BPF program.
func (s *Stream) drainProgram() {
	s.doubts--
	s.countProgramLosses()
	s.program.Drain(&s.raw, s.onRaw)
	s.countProgramLosses()
}

func (s *Stream) countProgramLosses() {
	count, value := s.program.Lost()
	switch {
	case !s.rings:
		s.lose(count, value)
	case count > 0:
		s.doubts = 2 // the kernel's own records still tell of those hits
	}
}

// fromProgram takes a sample of the BPF program.
func (s *Stream) fromProgram(raw *sample.Raw) {
	t := s.threads[raw.TID]
	switch {
	case !s.rings:
		s.emit(t, raw, s.eventValue(t, raw.Time, raw.Value))
	case t != nil && t.ring != nil:
		// Reading the ring reuses s.raw, which is raw.
		s.pending.CopyFrom(raw)
		s.readRing(t, s.pending.Time-1, nil)
		t.held.keep(&s.pending)
	}
}

// switched follows a thread off the CPU and back.
func (s *Stream) switched(t *thread, rec *perf.Record) {
	if rec.Out {
		t.held.offAt = rec.Time
		return
	}
	s.chargeOff(t, rec.Time)
	t.held.forget()
}

func (s *Stream) chargeOff(t *thread, until int64) {
	h := &t.held
	if h.offAt == 0 || until <= h.offAt {
		return
	}
	if h.valid {
		h.raw.Time = until
		s.emit(t, h.raw, until-h.offAt)
	} else {
		s.ledger.sampled += until - h.offAt
		s.cfg.Sink.Lost(1, until-h.offAt)
	}
	h.offAt = until
}

// chargeStillOff gives a profile that is being cut the waits that go on.
func (s *Stream) chargeStillOff() {
	if s.cfg.Event.Kind != event.OffCPU {
		return
	}
	for _, t := range s.perfed {
		if t.held.fullAt > t.held.offAt {
			t.held.forget() // the thread may be back, and the word of it dropped
		}
		s.chargeOff(t, min(s.readAt, cmp.Or(t.until, s.readAt)))
	}
}
