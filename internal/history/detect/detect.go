// Package detect notices incidents in the series, without thresholds to tune.
//
// Each rule says when a number is far from what it was. A rule that holds makes one episode,
// however long that lasts. An episode is an incident unless two as large came in the last day,
// so that a nightly job or a bursty load is reported twice, and then taken for normal.
package detect

import (
	"slices"
	"time"

	"github.com/selfperf/selfperf/internal/history/series"
)

// The kinds of incidents.
const (
	CPU          = "cpu"
	Throttling   = "throttling"
	Memory       = "memory"
	MemoryLimit  = "memory-limit"
	Goroutines   = "goroutines"
	SlowRequests = "slow-requests"
	Declared     = "declared"
	Crash        = "crash"
)

// Finding is the start of an incident.
type Finding struct {
	Kind string
	// Change says what changed, such as "CPU rose from 0.4 to 1.9 cores".
	Change string
	// Since is when that began, and Before the last point that was normal.
	Since  time.Time
	Before series.Point
}

// Detector follows the readings of one process. The zero value is ready.
type Detector struct {
	age    time.Duration  // of the process. The wall clock may step, so no rule uses it.
	recent []series.Point // a little over a minute
	last   series.Reading

	memory, goroutines level
	kinds              map[string]*episodes
}

// Observe takes the next reading, of about a second.
func (d *Detector) Observe(r series.Reading) (found []Finding) {
	d.age += r.Duration
	d.recent = append(d.recent[max(0, len(d.recent)-usualPoints-jumpPoints-startPoints+1):], r.Point)
	for _, rule := range [...]struct {
		kind  string
		check func(*series.Reading) (size float64, describe func() Finding)
	}{
		{MemoryLimit, d.nearLimit}, {Memory, d.memoryDoubled}, {Goroutines, d.goroutinesMultiplied},
		{CPU, d.cpuJumped}, {Throttling, d.throttled}, {SlowRequests, d.slowSurged},
	} {
		if size, describe := rule.check(&r); d.episodes(rule.kind).observe(size, d.age) {
			f := describe()
			f.Kind = rule.kind
			found = append(found, f)
		}
	}
	d.last = r
	return found
}

func (d *Detector) episodes(kind string) *episodes {
	if d.kinds == nil {
		d.kinds = map[string]*episodes{}
	}
	if d.kinds[kind] == nil {
		d.kinds[kind] = &episodes{}
	}
	return d.kinds[kind]
}

// Allow takes one from the allowance of a kind, if there is one left.
func (d *Detector) Allow(kind string) bool {
	return d.episodes(kind).allow(d.age)
}

// Bounds on the incidents of one kind.
const (
	Burst = 3
	Pace  = 10 * time.Minute // after a burst

	calm     = 15 * time.Second // ends an episode
	memory   = 24 * time.Hour
	familiar = 2   // episodes
	asLarge  = 1.5 // an episode is as large as another unless that is larger by this factor
)

// episodes is what one rule has seen.
type episodes struct {
	past []episode     // oldest first
	full time.Duration // when the allowance is whole again
}

type episode struct {
	size  float64       // the largest
	first float64       // the size at which it began
	last  time.Duration // when the rule last held
}

// observe takes the size of what the rule sees, or 0, and reports whether an incident begins.
func (e *episodes) observe(size float64, now time.Duration) bool {
	if size == 0 {
		return false
	}
	// What goes on, and has not doubled meanwhile, is the same episode.
	if n := len(e.past) - 1; n >= 0 && now-e.past[n].last < calm && size < 1.9*e.past[n].first {
		e.past[n].size, e.past[n].last = max(e.past[n].size, size), now
		return false
	}
	e.forget(now)
	known := e.count(0, size/asLarge) >= familiar
	e.past = append(e.past, episode{size, size, now})
	return !known && e.allow(now)
}

// count returns how many episodes from the given one on had some size or more.
func (e *episodes) count(from int, size float64) (n int) {
	for _, other := range e.past[from:] {
		if other.size >= size {
			n++
		}
	}
	return n
}

// forget drops the episodes that are old, or that enough later ones match. Few are left.
func (e *episodes) forget(now time.Duration) {
	for i := len(e.past) - 1; i >= 0; i-- {
		if now-e.past[i].last > memory || e.count(i+1, 0.95*e.past[i].size) >= familiar {
			e.past = slices.Delete(e.past, i, i+1)
		}
	}
}

func (e *episodes) allow(now time.Duration) bool {
	if e.full-now > (Burst-1)*Pace {
		return false
	}
	e.full = max(e.full, now) + Pace
	return true
}
