package wall

import (
	"slices"
	"time"

	"github.com/selfperf/selfperf/internal/platform/clock"
	"github.com/selfperf/selfperf/internal/request/trail"
	"github.com/selfperf/selfperf/internal/sample"
)

// call follows the thread of a goroutine that is in C or in a system call. The
// runtime does not see it move there, but its CPU clock does.
type call struct {
	tid   int32
	cpu   time.Duration // its clock at the last look; 0 before the first
	inner int           // how many of the visit's frames lie beneath the Go stack
	// unsettled says that it is not known to be blocked where the record has it.
	unsettled bool
}

// ran says whether the thread has been on a CPU since the last look.
func (c *call) ran() bool {
	cpu, _ := clock.ThreadCPU(int(c.tid))
	return cpu != c.cpu
}

// followCall finds what the thread does: if it is blocked, the visit gets its
// native and kernel frames, and if it runs, this tick waits for a CPU sample.
func (s *scanner) followCall(g uint64, sl *slot) {
	st, c := sl.visit, &sl.visit.call
	cpu, _ := clock.ThreadCPU(int(c.tid))
	first := c.cpu == 0
	if c.tid == 0 || (cpu == c.cpu && !c.unsettled) {
		c.cpu = cpu
		return
	}
	busy := !first && cpu-c.cpu > time.Duration(s.now-s.last)/4
	c.cpu, c.unsettled = cpu, true
	if c.inner > 0 {
		s.handOver(sl, s.last, s.tick-1)
		st.record, c.inner = s.records.reframe(st.record, st.record.frames[c.inner:]), 0
	}
	// Most system calls are over by the next tick, and not worth a look.
	if first && st.record.state == trail.Syscall {
		return
	}
	if !busy {
		var inner []sample.Frame
		switch inner, busy, c.unsettled = s.reader.blocked(g, sl.seen, c.tid, st.record.state); {
		case len(inner) > 0:
			s.handOver(sl, s.last, s.tick-1)
			st.record, c.inner = s.records.reframe(st.record, slices.Concat(inner, st.record.frames)), len(inner)
			return
		case !busy:
			return
		}
	}
	s.handOver(sl, s.last, s.tick-1)
	s.onCPU.await(sample.Meta{
		Time: s.now, Count: 1, Value: s.now - s.last, Goroutine: sl.seen.ID, TID: c.tid,
		Tags: st.record.ownTags(), Untagged: st.record.untagged,
	}, st.record.state, st.record.frames)
	st.since, st.tick = s.now, s.tick
}
