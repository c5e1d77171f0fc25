//go:build amd64 || arm64

package sampler

import (
	"fmt"
	"math/rand/v2"
	"time"

	"golang.org/x/sys/unix"

	"github.com/selfperf/selfperf/internal/engine"
	"github.com/selfperf/selfperf/internal/engine/budget"
	"github.com/selfperf/selfperf/internal/platform/clock"
)

const (
	firstBalance = 200 * time.Millisecond
	usualBalance = 2 * time.Second
)

// governor keeps a stream inside its budget. It also hands the limited perf events
// to the threads that are busy.
type governor struct {
	slowdown int64 // the stride in periods
	spared   int   // threads on timers because of the budget
	purse    budget.Purse
	cost     time.Duration
	samples  int64

	// The most of each in the profile that is under way, or that was just cut.
	mostSlowdown int64
	mostSpared   int
	flushed      bool

	// Since the last balance.
	at, next          int64
	cpu               time.Duration
	switches          int64
	sampling, reading time.Duration
	opening           time.Duration
	active            []*thread
}

// usage is what a thread has done since the last balance.
type usage struct {
	round     uint64 // of its latest sample
	cpu       int64
	listed    bool
	fell      bool          // the budget took its perf events
	switches  int64         // its count when that was last read
	countedAt time.Duration // and its CPU clock then
}

func (g *governor) begin(share float64) {
	g.purse = budget.NewPurse(share)
	g.slowdown, g.at, g.cpu, g.switches = 1, clock.Monotonic(), clock.ProcessCPU(), processSwitches()
	g.next = g.at + int64(firstBalance)
}

func processSwitches() int64 {
	var usage unix.Rusage
	_ = unix.Getrusage(unix.RUSAGE_SELF, &usage) // it cannot fail
	return usage.Nvcsw + usage.Nivcsw
}

func (u *usage) begin(s *Stream, tid int32) {
	if s.clock && s.cfg.Budget.MayUseTimer {
		u.switches, _ = s.env.threads.Switches(tid)
	}
}

func (s *Stream) noteSample(t *thread, value int64) {
	g := &s.governor
	g.samples++
	cost := s.eventSampleCost()
	if t != nil && len(t.events) == 0 {
		cost = timerSampleCost
	}
	g.cost += cost
	if !s.clock {
		return
	}
	// The samples of a dense start will not recur, and count as those that will.
	g.sampling += cost * time.Duration(min(value, s.stride())) / time.Duration(s.stride())
	if t == nil {
		return
	}
	if t.usage.round = s.round; t.usage.fell {
		g.mostSpared = max(g.mostSpared, 1) // it may have been idle when it fell
	}
	if t.usage.cpu += value; !t.usage.listed {
		t.usage.listed, g.active = true, append(g.active, t)
	}
}

// balance adjusts the stream when that is due, and returns when it next is.
func (s *Stream) balance() time.Duration {
	g, now := &s.governor, s.readAt
	if !s.clock {
		return time.Hour
	}
	if g.flushed {
		g.mostSlowdown, g.mostSpared, g.flushed = g.slowdown, g.spared, false
	}
	if now < g.next {
		return time.Duration(g.next - now)
	}
	elapsed, cpu, switches := time.Duration(now-g.at), clock.ProcessCPU(), processSwitches()
	allowed := budget.Allow(s.cfg.Budget.Share, cpu-g.cpu, elapsed)
	// The reader's time includes waits for a processor and for tables to load, so it
	// counts for no more than the samples.
	sampling := g.sampling + min(g.reading, g.sampling)
	if len(s.attrs) > 0 {
		s.place(allowed.ForEvents(sampling, elapsed), time.Duration(switches-g.switches), elapsed)
	}
	if s.cfg.Budget.MayLower {
		s.pace(allowed.Slowdown(g.slowdown, sampling))
	}
	g.mostSlowdown, g.mostSpared = max(g.mostSlowdown, g.slowdown), max(g.mostSpared, g.spared)
	for _, t := range g.active {
		t.usage.cpu, t.usage.listed = 0, false
	}
	clear(g.active)
	wait := min(2*elapsed, usualBalance)
	g.at, g.next, g.cpu, g.switches = now, now+int64(wait), cpu, switches
	g.active, g.sampling, g.reading = g.active[:0], 0, 0
	return wait
}

func (s *Stream) pace(slowdown int64) {
	if slowdown == s.governor.slowdown {
		return
	}
	s.governor.slowdown = slowdown
	for _, t := range s.threads {
		s.move(t, len(t.events) > 0)
	}
}

// move starts a thread's sampling anew. The thread has shown that it will last, so it
// needs no dense start, whose timer would also be dearer at each context switch.
func (s *Stream) move(t *thread, toPerf bool) {
	s.disarm(t)
	t.credit = rand.Int64N(s.period)
	t.markClock()
	t.movedAt = clock.Monotonic() // so all records of a thread that had no clock left are older
	if s.arm(t, toPerf, s.stride()); len(t.events) > 0 {
		s.advance(t)
	}
}

func (s *Stream) budgetGaps() []engine.Gap {
	var gaps []engine.Gap
	add := func(what, why string) {
		gaps = append(gaps, engine.Gap{
			What: what, Why: fmt.Sprintf("%s would exceed the overhead budget of %.3g%%", why, 100*s.cfg.Budget.Share),
			Fix: "raise it with WithOverheadBudget", Chosen: true,
		})
	}
	g := &s.governor
	if g.mostSlowdown > 1 {
		add(fmt.Sprintf("all but one in up to %d samples", g.mostSlowdown), "the full rate")
	}
	if g.mostSpared > 0 {
		add(fmt.Sprintf("kernel frames of threads that were moved to timers, up to %d", g.mostSpared), "perf events on their context switches")
	}
	return gaps
}
