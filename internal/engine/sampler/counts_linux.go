//go:build amd64 || arm64

package sampler

import (
	"cmp"

	"github.com/selfperf/selfperf/internal/engine"
	"github.com/selfperf/selfperf/internal/event"
	"github.com/selfperf/selfperf/internal/platform/clock"
)

// counts is what perf events have counted.
type counts struct {
	value            float64
	enabled, running uint64
	drops            int64 // records; 0 before Linux 6.0
}

func (c *counts) add(other counts) {
	c.value, c.enabled, c.running = c.value+other.value, c.enabled+other.enabled, c.running+other.running
}

// readCounts sums a thread's events. Those of a hybrid processor take turns by
// where the thread runs, so only time in which none ran was multiplexed away.
func readCounts(t *thread) counts {
	var c counts
	for _, e := range t.events {
		if n, err := e.Read(); err == nil {
			c.value, c.enabled, c.running = c.value+float64(n.Value), max(c.enabled, n.Enabled), c.running+n.Running
			c.drops += int64(n.Lost)
		}
	}
	return c
}

// scaler makes up for the time in which other events had a thread's counter. Rivals come
// and go, so each stretch between two reads of samples has a factor of its own.
type scaler struct {
	mark   counts  // as read at the end of the last stretch
	total  float64 // the scaled value up to there
	factor float64 // of that stretch; 0 before the first
	round  uint64
}

// at returns the factor since the mark, and the scaled value of all time. The factor is 0
// if the counter has not run since.
func (s *scaler) at(now counts) (factor, total float64) {
	if now.running <= s.mark.running {
		return 0, s.total
	}
	factor = max(1, float64(now.enabled-s.mark.enabled)/float64(now.running-s.mark.running))
	return factor, s.total + factor*(now.value-s.mark.value)
}

// advance ends a stretch, unless the counter has not run in it.
func (s *scaler) advance(now counts) {
	if factor, total := s.at(now); factor != 0 {
		s.mark, s.total, s.factor = now, total, factor
	}
}

// rescale ends a thread's stretch, once in a round of reading.
func (s *Stream) rescale(t *thread) {
	if t.scaler.round != s.round {
		t.scaler.round = s.round
		t.scaler.advance(readCounts(t))
	}
}

// scaled returns what a sample of a hardware event stands for.
func (s *Stream) scaled(t *thread, period int64) int64 {
	s.rescale(t)
	return int64(float64(period) * max(1, t.scaler.factor))
}

// count returns a thread's part of the true total.
func (s *Stream) count(t *thread) counts {
	c := readCounts(t)
	switch kind := s.cfg.Event.Kind; {
	case kind == event.Hardware:
		_, c.value = t.scaler.at(c)
	case kind == event.OffCPU && t.from != 0:
		// An event's time runs only while its thread is on a CPU.
		c.value = float64(max(0, cmp.Or(t.until, clock.Monotonic())-t.from-int64(c.enabled)))
	}
	return c
}

// runningShare returns for how much of the time the event had a counter, or 0 if it
// always had one. If it never had one, that is noted as a trouble.
func (s *Stream) runningShare() float64 {
	const what = "all samples"
	if s.cfg.Event.Kind != event.Hardware {
		return 0
	}
	all := s.ledger.retired
	for _, t := range s.perfed {
		all.add(readCounts(t))
	}
	delete(s.troubles, what)
	if all.running >= all.enabled {
		return 0
	}
	if all.running == 0 && all.enabled > longestTurn {
		s.troubles[what] = engine.Gap{
			What: what, Why: "the event has not yet had a counter",
			Fix: "sample fewer hardware events, or stop whatever else has pinned the counters",
		}
	}
	return float64(all.running) / float64(all.enabled)
}

// longestTurn is more nanoseconds than an event waits for a counter that is shared.
const longestTurn = 500e6
