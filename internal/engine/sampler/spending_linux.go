//go:build amd64 || arm64

package sampler

import (
	"errors"
	"fmt"
	"time"

	"github.com/selfperf/selfperf/internal/engine"
	"github.com/selfperf/selfperf/internal/engine/account"
	"github.com/selfperf/selfperf/internal/engine/budget"
	"github.com/selfperf/selfperf/internal/platform/clock"
)

const (
	firstReview = 200 * time.Millisecond
	usualReview = 2 * time.Second
)

// spending measures what a stream of CPU time costs, for its governor.
type spending struct {
	governor *budget.Governor
	total    time.Duration // on the program's threads

	// Since the last review.
	at, next          int64
	process           account.Reading
	ticks             int64
	sampling, reading time.Duration
	newThreads        int

	// The worst of the profile that is under way, or that was just cut.
	maxSlowdown int64
	onTimers    bool
	cut         bool
}

func (sp *spending) begin(limits budget.Limits, process account.Reading) {
	sp.governor, sp.at = budget.NewGovernor(limits), clock.Monotonic()
	sp.next, sp.process, sp.ticks = sp.at+int64(firstReview), process, process.Ticks
}

func (sp *spending) note(sample time.Duration) {
	sp.sampling, sp.total = sp.sampling+sample, sp.total+sample
}

// review adjusts the stream when that is due, and returns when it next is.
func (s *cpuStream) review() time.Duration {
	sp, tr, now := &s.spending, &s.triggers, s.round.at
	if sp.cut {
		sp.maxSlowdown, sp.onTimers, sp.cut = 0, false, false
	}
	if now >= sp.next {
		since, usage := sp.at, s.measure()
		s.lockstep.busy = float64(usage.CPU) > senderMinLoad*float64(usage.Elapsed)
		decision := sp.governor.Review(usage)
		// The engine that was named is not given up for timers.
		events := len(s.attrs) > 0 && (decision.Events || s.cfg.Engine == engine.BPF && !s.probes.startTick(s.stride()))
		if changed := s.checkTicks(); changed || events != tr.events || decision.Slowdown != tr.slowdown {
			s.useTriggers(events, decision.Slowdown)
			sp.newThreads = 0
		} else if events {
			s.vary()
			s.promote(since)
		}
	}
	sp.maxSlowdown = max(sp.maxSlowdown, tr.slowdown)
	sp.onTimers = sp.onTimers || s.kernel && !tr.events && !s.probes.onTick
	return time.Duration(sp.next - now)
}

// measure returns the usage since the last call.
func (s *cpuStream) measure() budget.Usage {
	sp, now := &s.spending, s.round.at
	usage := budget.Usage{
		Elapsed: time.Duration(now - sp.at), CPU: time.Duration(s.now.CPU - sp.process.CPU), Lockstep: s.lockstep.found,
		// The reader's time includes waits for a processor and for tables to load, so it
		// counts for no more than the samples.
		Samples: sp.sampling + min(sp.reading, sp.sampling),
		Events:  time.Duration(s.now.Switches-sp.process.Switches)*s.switchCost() + time.Duration(sp.newThreads)*threadCost,
	}
	if s.triggers.events {
		sp.total += usage.Events
	}
	sp.at, sp.next, sp.process = now, now+int64(min(2*usage.Elapsed, usualReview)), s.now
	sp.sampling, sp.reading, sp.newThreads = 0, 0, 0
	return usage
}

var errTickless = errors.New("the tick does not interrupt running threads, as under nohz_full")

// checkTicks compares what the tick's samples have found with the kernel's own accounting, and
// reports whether the triggers must change.
func (s *cpuStream) checkTicks() (changed bool) {
	sp, c := &s.spending, &s.claims
	if ticks := s.now.Ticks; !s.probes.onTick || s.triggers.events {
		sp.ticks, c.ofTicks = ticks, 0
	} else if used := ticks - sp.ticks; used > 100*max(s.stride(), int64(clock.Tick())) {
		// A timer keeps the tick going. By chance, 100 samples are off by a tenth or so.
		if changed = c.ofTicks < used/4; changed {
			s.probes.stopTick()
			s.probes.tickErr = errTickless
		}
		sp.ticks, c.ofTicks = ticks, 0
	}
	if c.kernelShare.Wrong() && !s.triggers.everyTick {
		s.triggers.everyTick, changed = true, true
	}
	if c.kernelShare.Samples > 10_000 {
		c.kernelShare = account.KernelShare{}
	}
	return changed
}

func (s *cpuStream) budgetGaps() (gaps []engine.Gap) {
	sp, over := &s.spending, fmt.Sprintf("would exceed the overhead budget of %.3g%%", 100*s.cfg.Budget.Share)
	const raise = "raise SELFPERF_BUDGET or WithOverheadBudget"
	if sp.maxSlowdown > 1 {
		gaps = append(gaps, engine.Gap{
			What: "some samples", Why: fmt.Sprintf("all but one in up to %d are left out, since the full rate %s", sp.maxSlowdown, over), Fix: raise,
		})
	}
	if sp.onTimers {
		gap := engine.Gap{What: "kernel frames while threads switch often", Why: "threads were moved to timers, since perf events " + over, Fix: raise}
		switch {
		case len(s.attrs) == 0:
			gap = s.cfg.Rights.Explain(kernelFrames, s.probes.tickErr)
		case s.probe == bpfProbe:
			gap.Why += ", and " + s.probes.tickErr.Error()
		default:
			gap.Fix = s.cfg.Rights.ForKernelFrames() + "; or " + raise
		}
		gaps = append(gaps, gap)
	}
	return gaps
}
