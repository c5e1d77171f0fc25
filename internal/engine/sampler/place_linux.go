//go:build amd64 || arm64

package sampler

import (
	"math"
	"time"

	"github.com/selfperf/selfperf/internal/engine/budget"
	"github.com/selfperf/selfperf/internal/platform/clock"
)

// place moves threads between perf events and timers, given what those may cost in a
// stretch, and how often the whole process has switched in it.
func (s *Stream) place(income, switches, elapsed time.Duration) {
	g, all := &s.governor, switches*s.switchCost()
	// Counting each thread's switches takes time too, so it is done only when needed.
	tight := s.cfg.Budget.MayUseTimer && all > income
	threads, spent := s.candidates(tight, all, elapsed)
	var standing time.Duration
	if tight {
		standing = switches * contextSwitchCost
	}
	if len(s.perfed) > 0 {
		spent = min(spent+standing, all)
	}
	g.cost += spent
	g.purse.Settle(income, spent+g.opening)
	offer := g.purse.Offer(min(clockThreads(), len(s.perfed)+s.env.spareDescriptors()/(len(s.attrs)+1)), standing)
	if !s.cfg.Budget.MayUseTimer {
		offer.Room = math.MaxInt64
	}
	plan := budget.Place(threads, offer, elapsed)
	g.spared, g.opening = plan.Spared, plan.Opening
	for _, tid := range plan.Fall {
		s.threads[tid].usage.fell = tight
		s.move(s.threads[tid], false)
	}
	for _, tid := range plan.Rise {
		s.threads[tid].usage.fell = false
		s.move(s.threads[tid], true)
	}
}

// allFell reports whether the budget has closed every perf event. A new thread then
// starts on a timer, since one event would bring the standing cost back.
func (s *Stream) allFell() bool { return s.governor.spared > 0 && len(s.perfed) == 0 }

// candidates returns the threads that have perf events or have run, and what the context
// switches of the former cost: at most all, which stands in if they are not counted.
func (s *Stream) candidates(count bool, all, elapsed time.Duration) (threads []budget.Thread, spent time.Duration) {
	add := func(t *thread) {
		if s.threads[t.tid] != t {
			return
		}
		c := budget.Thread{ID: t.tid, CPU: time.Duration(t.usage.cpu), HasEvent: len(t.events) > 0, Opening: openCost}
		if count {
			c.Switches = min(s.newSwitches(t)*s.switchCost(), all)
		}
		if threads = append(threads, c); c.HasEvent {
			spent += c.Switches
		}
	}
	for _, t := range s.perfed {
		add(t)
	}
	few := len(s.threads) <= clockThreads()
	for _, t := range s.governor.active {
		if len(t.events) == 0 && (few || budget.IsBusy(time.Duration(t.usage.cpu), elapsed)) {
			add(t)
		}
	}
	if count {
		return threads, min(spent, all)
	}
	// Idle threads get their events back too, since then nobody need look for new threads.
	if few {
		for _, t := range s.threads {
			if t.usage.fell && !t.usage.listed && len(t.events) == 0 {
				add(t)
			}
		}
	}
	return threads, all
}

// newSwitches returns how often a thread has switched since that was last read. If that
// was long ago, the thread seems too dear for one stretch.
func (s *Stream) newSwitches(t *thread) time.Duration {
	clock, _ := clock.ThreadCPU(int(t.tid)) // far cheaper to read than the count
	if clock == t.usage.countedAt {
		return 0
	}
	t.usage.countedAt = clock
	count, ok := s.env.threads.Switches(t.tid)
	if !ok {
		return 0
	}
	before := t.usage.switches
	t.usage.switches = count
	return time.Duration(count - before)
}
