package budget

import "time"

// Limits bounds what a stream of CPU time may cost.
type Limits struct {
	Share          float64 // of the process's CPU time
	MayLower       bool    // the rate
	MayCloseEvents bool    // and sample at the scheduler's ticks instead
}

// Usage is what a stream has cost since the last review.
type Usage struct {
	Elapsed, CPU time.Duration // of the process
	Samples      time.Duration // taking and reading them
	// Events is what perf events have cost on context switches and new threads, or would have.
	Events time.Duration
	// Lockstep says that work runs in step with the tick, so that ticks give a false picture.
	Lockstep bool
}

// Decision is how a stream is to run, for the whole process.
type Decision struct {
	Slowdown int64 // how many periods lie between two samples
	Events   bool  // threads have perf events
}

// Governor keeps a stream inside its limits.
type Governor struct {
	limits   Limits
	decision Decision

	debt time.Duration // what perf events have overspent, less what they have saved since
	// steady is for how long events have been open, or if they are closed, have seemed cheap.
	// They are opened again when that reaches patience.
	steady, patience time.Duration
}

// NewGovernor begins at the full rate, with perf events.
func NewGovernor(limits Limits) *Governor {
	return &Governor{limits: limits, decision: Decision{Slowdown: 1, Events: true}}
}

const (
	// Perf events may overspend by the allowance for this much CPU time, so that a short run or
	// a burst changes nothing.
	grace = 5 * time.Second
	// The first event to open and the last to close each make the kernel rewrite its scheduler's
	// code. So each time that events prove too expensive, the wait for the next try doubles.
	minPatience, maxPatience = 2 * time.Second, 10 * time.Minute
)

// Review takes the usage since the last call.
func (g *Governor) Review(u Usage) Decision {
	if u.Lockstep {
		// Seeing between ticks costs about the same at any load, and a false profile saves nothing.
		u.CPU = max(u.CPU, u.Elapsed)
	}
	allowed := Allow(g.limits.Share, u.CPU, u.Elapsed)
	if g.limits.MayCloseEvents {
		g.reviewEvents(u, allowed.forEvents(u.Samples, u.Elapsed))
	}
	if g.limits.MayLower {
		g.decision.Slowdown = allowed.slowdown(g.decision.Slowdown, u.Samples)
	}
	return g.decision
}

func (g *Governor) reviewEvents(u Usage, allowed time.Duration) {
	g.steady += u.Elapsed
	switch {
	case g.decision.Events:
		if g.debt = max(0, g.debt+u.Events-allowed); g.debt > time.Duration(Allow(g.limits.Share, grace, 0)) {
			if g.steady > maxPatience {
				g.patience = 0
			}
			g.decision.Events, g.steady, g.patience = false, 0, min(max(2*g.patience, minPatience), maxPatience)
		}
	case u.Events >= allowed/2:
		g.steady = 0
	case g.steady >= g.patience:
		g.decision.Events, g.steady, g.debt = true, 0, 0
	}
}
