package session

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/selfperf/selfperf/internal/engine"
	"github.com/selfperf/selfperf/internal/event"
)

// One of the runtime's profiles costs as much as the program has stacks or goroutines. Past the
// budget it is cut less often, and then covers several intervals.
const (
	// minorCost is what a cut may always take.
	minorCost = 5 * time.Millisecond
	// firstCredit is for the first cuts, which meet most functions.
	firstCredit = 100 * time.Millisecond
	// runtimeShare is the part of the budget that these profiles share.
	runtimeShare = 0.5
	longestPause = 5 * time.Minute
)

// pace is the account of one of those profiles. The session's mutex covers it.
type pace struct {
	debt    time.Duration
	last    time.Duration // the cost of the last cut
	pending time.Duration // of the one under way
	skipped bool          // ever
}

// due returns the continuous subscriptions that are to be cut after an interval with the given allowance.
func (s *Session) due(allowance time.Duration) []*subscription {
	all := s.sampled()
	indebted := 0
	for _, sub := range all {
		if sub.pace.debt > 0 {
			indebted++
		}
	}
	return slices.DeleteFunc(slices.Clone(all), func(sub *subscription) bool {
		p := &sub.pace
		p.debt = max(p.debt-time.Duration(runtimeShare*float64(allowance))/time.Duration(max(indebted, 1)), 0)
		skip := p.debt > firstCredit && time.Duration(now().monotonic-sub.since.monotonic) < longestPause
		p.skipped = p.skipped || skip
		return skip
	})
}

// charge adds to the cost of the cut under way, and with last set ends it.
func (s *Session) charge(sub *subscription, cost time.Duration, last bool) {
	if sub.event.Kind != event.Runtime {
		return
	}
	s.locked(func() {
		p := &sub.pace
		if p.pending += cost; last {
			p.last, p.pending = p.pending, 0
			p.debt = min(p.debt+max(p.last-minorCost, 0), 2*firstCredit+p.last)
		}
	})
}

func (p *pace) gaps() []engine.Gap {
	if !p.skipped {
		return nil
	}
	return []engine.Gap{{
		What: "a profile in every interval", Why: "reading it takes more than the overhead budget, so it is cut less often",
		Fix: "raise SELFPERF_BUDGET",
	}}
}

// discardLate closes, without their last profile, the streams that would take Stop well past the
// end of its context, and returns the other subscriptions.
func (s *Session) discardLate(ctx context.Context, subs []*subscription) []*subscription {
	const grace = 50 * time.Millisecond
	deadline, limited := ctx.Deadline()
	if ctx.Err() != nil {
		deadline, limited = time.Now(), true
	}
	left := max(time.Until(deadline), 0) + grace
	return slices.DeleteFunc(slices.Clone(subs), func(sub *subscription) bool {
		source, ok := sub.stream.source.(interface{ Discard() })
		if !limited || !ok || sub.pace.last <= left {
			left -= sub.pace.last
			return false
		}
		s.faults.note(engine.Gap{
			What: "the last profile of " + sub.event.Name, Why: fmt.Sprintf("it takes %v, which Stop did not have", sub.pace.last.Round(time.Millisecond)),
			Fix: "give Stop a later deadline",
		})
		s.withRuntime(func() {
			source.Discard()
			sub.stream.close()
		})
		return true
	})
}
