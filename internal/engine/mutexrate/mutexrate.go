// Package mutexrate shares the runtime's mutex profile fraction among the parts of the
// profiler, and with the program.
//
// The smallest fraction that anyone wants is in force. The runtime scales each event by the
// fraction of its moment, so everybody's totals stay right. A value that we did not set is
// the program's, and is what remains after the last release.
package mutexrate

import (
	"math"
	"runtime"
	"slices"
	"sync"
)

// TimeOnly is a fraction at which the runtime notes when each wait begins, and records
// none. A smaller one that is set during the wait then records all of it.
const TimeOnly = math.MaxInt

// The runtime has one fraction, so this state is the process's.
var state struct {
	sync.Mutex
	wanted  []int
	applied int // what was in force when we last looked
	program int
}

// Request has at least one in so many events recorded until release is called. The fraction
// must be positive. Only the first call of release counts.
func Request(fraction int) (release func()) {
	update(func() { state.wanted = append(state.wanted, fraction) })
	return sync.OnceFunc(func() {
		update(func() {
			at := slices.Index(state.wanted, fraction)
			state.wanted = slices.Delete(state.wanted, at, at+1)
		})
	})
}

// Program returns the fraction that the program itself has set, or 0.
func Program() int {
	state.Lock()
	defer state.Unlock()
	observe()
	return state.program
}

// Current returns the fraction that is in force.
func Current() int { return runtime.SetMutexProfileFraction(-1) }

func observe() {
	if now := Current(); now != state.applied {
		state.applied, state.program = now, now
		if now == TimeOnly { // the program has saved our value, and put it back
			state.program = 0
		}
	}
}

func update(change func()) {
	state.Lock()
	defer state.Unlock()
	observe()
	change()
	fraction := state.program
	for _, wanted := range state.wanted {
		if fraction == 0 || wanted < fraction {
			fraction = wanted
		}
	}
	if fraction != state.applied {
		runtime.SetMutexProfileFraction(fraction)
		state.applied = fraction
	}
}
