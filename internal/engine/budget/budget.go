// Package budget decides what the profiler can afford. It only computes: callers
// measure, and act on the answers.
package budget

import (
	"math"
	"time"
)

// A process is allowed as much as if it used this share of a processor, so that one
// that is nearly idle keeps its detail.
const minLoad = 0.1

// The parts of an allowance.
const (
	forSamples            = 0.8
	forSamplesAndSwitches = 0.85
	forLines              = 0.1
)

// upkeep is the share of a processor that the reader's wake-ups and the export take,
// whatever the load. It counts for no more than maxUpkeep of an allowance.
const upkeep, maxUpkeep = 0.0008, 0.35

// Allowance is the CPU time that the profiler may use in one interval.
type Allowance float64

// Allow returns the allowance for an interval in which the process used so much CPU time.
func Allow(share float64, cpu, elapsed time.Duration) Allowance {
	return Allowance(share * max(float64(cpu), minLoad*float64(elapsed)))
}

// ForLines returns the part for reading debug information.
func (a Allowance) ForLines() time.Duration { return time.Duration(a * forLines) }

// forEvents returns the part for having perf events instead of ticks, given what the
// samples cost in an interval of that length.
func (a Allowance) forEvents(sampling, elapsed time.Duration) time.Duration {
	fixed := min(upkeep*Allowance(elapsed), maxUpkeep*a)
	return max(0, time.Duration(a*forSamplesAndSwitches-fixed)-sampling)
}

const maxSlowdown = 1024

// slowdown returns how many periods are to lie between two samples, given how many
// did, and what those samples cost.
func (a Allowance) slowdown(current int64, sampling time.Duration) int64 {
	load := float64(sampling) / float64(a*forSamples)
	if load > 0.5 && load <= 1 || math.IsNaN(load) {
		return current
	}
	// The rate at most doubles: a program that was idle may be busy again.
	wanted := int64(math.Ceil(min(load*float64(current), maxSlowdown)))
	return max(wanted, (current+1)/2)
}
