//go:build amd64 || arm64

package sampler

import (
	"github.com/selfperf/selfperf/internal/event"
	"github.com/selfperf/selfperf/internal/platform/clock"
	"github.com/selfperf/selfperf/internal/sample"
)

// ledger compares the samples of a stream with the event's true total, and reports
// the difference as [unsampled].
type ledger struct {
	start   int64 // the true total when the stream began
	sampled int64 // all values handed on, lost and unsampled ones too
	retired counts
	lost    int64 // what the samples lost since the last flush may have stood for
}

func (l *ledger) begin(ofCPU bool) {
	if ofCPU {
		l.start = int64(clock.ProcessCPU())
	}
}

// isCounted reports whether the kernel's count is the true total of the event.
func (s *Stream) isCounted() bool {
	return s.cfg.Event.Kind != event.CPU && !s.processWide
}

// retire keeps the counts of events that are about to close.
func (l *ledger) retire(s *Stream, t *thread) {
	if s.isCounted() {
		l.retired.add(s.count(t))
	}
}

// lostCPU returns the most that lost samples of CPU time stood for.
func (s *Stream) lostCPU(count int64) int64 {
	value := count * s.stride()
	if len(s.attrs) == 0 { // a timer fires at most once in a tick
		value = max(value, count*s.env.tick)
	}
	return value - value%s.period
}

// trueTotal returns what the stream should add up to, or 0 if nothing tells.
func (s *Stream) trueTotal() int64 {
	switch {
	case s.clock:
		return int64(clock.ProcessCPU()) - s.ledger.start
	case s.isCounted():
		all := s.ledger.retired
		for _, t := range s.perfed {
			c := s.count(t)
			all.add(c)
			s.noteDrops(t, c.drops)
		}
		return int64(all.value)
	}
	return 0
}

// settle reports what the samples fall short of the total.
func (s *Stream) settle(total int64) {
	short := total - s.ledger.sampled
	if s.clock {
		// Samples run ahead of the clock by chance, by up to a period on each thread. A
		// greater lead must not hide what goes missing later.
		s.ledger.sampled -= max(0, -short-int64(len(s.threads))*s.stride())
		short -= short % s.period
	}
	if lost := min(short, s.ledger.lost); lost > 0 {
		s.ledger.sampled, short = s.ledger.sampled+lost, short-lost
		s.cfg.Sink.Lost(0, lost)
	}
	s.ledger.lost = 0
	if short > 0 {
		s.ledger.sampled += short
		s.cfg.Sink.Stack(&sample.Stack{Meta: sample.Meta{Value: short}, Frames: []sample.Frame{{Kind: sample.Unsampled}}})
	}
}
