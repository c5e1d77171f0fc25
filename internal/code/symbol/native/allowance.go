package native

import (
	"sync/atomic"
	"time"

	"github.com/selfperf/selfperf/internal/platform/clock"
)

// firstCredit lets small files be read whatever the allowance.
const firstCredit = 20 * time.Millisecond

// allowance is the CPU time that passes over debug information may take. A pass over
// a compressed file costs about as much for one new function as for a thousand, so
// waiting for credit gathers them.
type allowance struct {
	bounded atomic.Bool
	hurried atomic.Bool
	exempt  atomic.Int32
	credit  atomic.Int64
}

// Grant adds to the CPU time for reading debug information, which has no bound until
// the first call. A function that has to wait has its name, but no lines or inlined
// calls. Any goroutine may call Grant.
func (s *Symbolizer) Grant(d time.Duration) {
	if !s.allowance.bounded.Swap(true) {
		d += firstCredit
	}
	s.allowance.credit.Add(int64(d))
}

// Exempt lifts the bound until end is called, for a profile that someone waits for. Any
// goroutine may call it.
func (s *Symbolizer) Exempt() (end func()) {
	s.allowance.exempt.Add(1)
	return func() { s.allowance.exempt.Add(-1) }
}

// Hurry lets no further pass begin, whatever was granted. Any goroutine may call it.
func (s *Symbolizer) Hurry() { s.allowance.hurried.Store(true) }

func (a *allowance) free() bool { return !a.bounded.Load() || a.exempt.Load() > 0 }

func (a *allowance) covers(cost time.Duration) bool {
	return !a.hurried.Load() && (a.free() || int64(cost) <= a.credit.Load())
}

// spend runs a pass, and returns what it cost.
func (a *allowance) spend(pass func()) time.Duration {
	cost := clock.CPUTimeOf(pass)
	if !a.free() {
		a.credit.Add(-int64(cost))
	}
	return cost
}
