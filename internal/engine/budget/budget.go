// Package budget decides what the profiler can afford. It only computes: callers
// measure, and act on the answers.
package budget

import (
	"math"
	"time"
)

// Limits bounds what a stream of CPU time may cost.
type Limits struct {
	Share       float64 // of the process's CPU time
	MayLower    bool    // the rate
	MayUseTimer bool    // for threads that switch often
}

// A process is allowed as much as if it used this share of a processor, so that one
// that is nearly idle keeps its detail.
const leastLoad = 0.1

// The parts of an allowance.
const (
	forSamples            = 0.8
	forSamplesAndSwitches = 0.85
	forLines              = 0.1
)

// upkeep is the share of a processor that the reader's wake-ups and the export take,
// whatever the load. It counts for no more than mostUpkeep of an allowance.
const upkeep, mostUpkeep = 0.0008, 0.35

// Allowance is the CPU time that the profiler may use in one stretch of time.
type Allowance float64

// Allow returns the allowance for a stretch in which the process used so much CPU time.
func Allow(share float64, cpu, elapsed time.Duration) Allowance {
	return Allowance(share * max(float64(cpu), leastLoad*float64(elapsed)))
}

// ForLines returns the part for reading debug information.
func (a Allowance) ForLines() time.Duration { return time.Duration(a * forLines) }

// ForEvents returns the part for having perf events instead of timers, given what the
// samples cost in a stretch of that length.
func (a Allowance) ForEvents(sampling, elapsed time.Duration) time.Duration {
	fixed := min(upkeep*Allowance(elapsed), mostUpkeep*a)
	return max(0, time.Duration(a*forSamplesAndSwitches-fixed)-sampling)
}

const mostSlowdown = 1024

// Slowdown returns how many periods are to lie between two samples, given how many
// did, and what those samples cost.
func (a Allowance) Slowdown(current int64, sampling time.Duration) int64 {
	load := float64(sampling) / float64(a*forSamples)
	if load > 0.5 && load <= 1 || math.IsNaN(load) {
		return current
	}
	// The rate at most doubles: a program that was idle may be busy again.
	wanted := int64(math.Ceil(min(load*float64(current), mostSlowdown)))
	return max(wanted, (current+1)/2)
}
