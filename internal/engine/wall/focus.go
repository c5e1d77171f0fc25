package wall

import (
	"cmp"
	"slices"
	"time"

	"github.com/selfperf/selfperf/internal/platform/clock"
)

const (
	maxFocused = 32
	// fineTicks is the number of scans after which a request is long enough to do
	// without closer looks.
	fineTicks = 50
)

// focus is the goroutines of the oldest watched requests. When a program has so
// many goroutines that scans are rare, these few get ticks of their own in
// between, so that the timeline of a slow request stays fine.
type focus struct {
	members []member
	pace    pace
}

type member struct {
	index int32
	age   time.Duration // of its request, at the last scan
}

// choose keeps the best of the goroutines that a scan has found to be watched.
func (f *focus) choose(now int64, scans *pace) {
	period := scans.current()
	if period < f.pace.period*3/2 {
		f.members = f.members[:0]
	}
	f.members = slices.DeleteFunc(f.members, func(m member) bool { return m.age > fineTicks*period })
	slices.SortFunc(f.members, func(a, b member) int { return cmp.Compare(b.age, a.age) })
	f.members = f.members[:min(len(f.members), maxFocused)]
	f.pace.schedule(now)
}

// lookCloser is one tick of the goroutines in focus.
func (s *scanner) lookCloser() {
	s.now = clock.Monotonic()
	cost := clock.CPUTimeOf(func() {
		s.reader.threads.newTick()
		for _, m := range s.focus.members {
			s.attend(m.index)
		}
	})
	s.focus.pace.tick(s.now, 0, 0, cost)
}
