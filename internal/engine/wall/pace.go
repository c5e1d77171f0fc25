package wall

import (
	"math/rand/v2"
	"time"

	"github.com/selfperf/selfperf/internal/engine"
)

// The shares of one core that a stream may use at its default rate. Asking for a
// higher rate raises them in proportion.
const (
	glanceShare = 0.005 // to look at goroutines, which costs the same if they are idle
	readShare   = 0.03  // to read those that have moved, or are watched

	// wakeCost is about what waking an idle Go program costs on a virtual machine,
	// mostly on other threads than the reader's. It counts in full against
	// glanceShare from manyGoroutines on, so small programs get the rate they ask for.
	wakeCost       = 120 * time.Microsecond
	manyGoroutines = 10_000

	defaultPeriod = time.Second / 99
	idlePeriod    = time.Second / 33 // the wake-ups alone can cost 1% of a core at the default
	maxPeriod     = 10 * time.Second
)

// pace chooses the time between ticks from what they cost, and measures the rate.
type pace struct {
	period time.Duration
	next   int64 // when the next tick is due
	idle   bool
	// needs are the periods that would pay for each of the latest ticks.
	needs [8]time.Duration
	ticks int

	// The ticks and their time, since the last flush and in the window before it.
	open, closed window
}

type window struct {
	ticks   int64
	elapsed time.Duration
}

// tick notes what a tick stood for and what it cost, and sets the next.
func (p *pace) tick(now int64, elapsed, glancing, reading time.Duration) {
	p.open.ticks++
	p.open.elapsed += elapsed
	scale := min(1, float64(p.period)/float64(defaultPeriod))
	p.needs[p.ticks%len(p.needs)] = time.Duration(scale * max(float64(glancing)/glanceShare, float64(reading)/readShare))
	p.ticks++
	p.schedule(now)
}

// schedule sets the next tick. Chance keeps periodic work from falling in step with it.
func (p *pace) schedule(now int64) {
	p.next = now + int64(float64(p.current())*(0.75+rand.Float64()/2))
}

// current returns the mean time between ticks.
func (p *pace) current() time.Duration {
	if p.ticks == 0 {
		return p.period
	}
	var sum time.Duration
	for _, need := range p.needs {
		sum += need
	}
	least := p.period
	if p.idle {
		least = idlePeriod
	}
	return max(least, min(sum/time.Duration(min(p.ticks, len(p.needs))), maxPeriod))
}

func (p *pace) flush() {
	if p.open.ticks > 0 {
		p.closed, p.open = p.open, window{}
	}
}

// info returns the real rate: that of the last profile, or before any, so far.
func (p *pace) info(name string) engine.Info {
	w := p.closed
	if w.ticks == 0 {
		w = p.open
	}
	period := p.period
	if w.elapsed > 0 {
		period = w.elapsed / time.Duration(w.ticks)
	}
	return engine.Info{Engine: name, Period: int64(period), Rate: 1 / period.Seconds(), Tags: true}
}
