package history

import (
	"errors"
	"fmt"
	"time"

	"github.com/selfperf/selfperf/internal/event"
	"github.com/selfperf/selfperf/internal/history/detect"
	"github.com/selfperf/selfperf/internal/history/series"
	"github.com/selfperf/selfperf/internal/model"
	"github.com/selfperf/selfperf/internal/platform/clock"
)

// The levels that history takes by itself.
const (
	heapEvent      = "heap"
	goroutineEvent = "goroutine"
)

const (
	firstSnapshot = 5 // seconds after the start
	snapshotEvery = 300

	// Snapshots may take this share of one core, and so much at once.
	snapshotShare = 0.0002
	snapshotBurst = 200 * time.Millisecond

	// The runtime's profile takes some hundred bytes and some microseconds for each goroutine.
	mostGoroutines = 20_000
	// A snapshot needs a few megabytes, and must not be what passes the limit.
	leastHeadroom = 16 << 20
)

// snapshots decides when to keep the heap and the goroutines: now and then, for an incident to
// compare with, and while they grow, for a crash to leave behind.
type snapshots struct {
	kept map[string]time.Time // when each level last was
	due  [2]int               // the second of the next regular one of each
	debt time.Duration        // CPU time that the share has yet to pay for

	liveHeap, goroutines int64 // the most that a snapshot has seen since the last regular one
	collected            bool  // since the last snapshot of the heap
	growing              bool  // at that snapshot, which therefore lacks the latest growth
}

func (r *Recorder) snapshotIfDue(now series.Reading) {
	s := &r.snapshots
	s.debt = max(0, s.debt-time.Duration(snapshotShare*float64(now.Duration)))
	s.collected = s.collected || now.GCCycles > 0
	if s.debt > snapshotBurst {
		return
	}
	take := func(name string) {
		s.debt += clock.CPUTimeOf(func() { _, _ = r.snapshot(name) }) // an incident says why there is none
	}
	// The heap profile changes only at a collection, and shows the heap of the one before.
	grown := now.LiveHeap >= s.liveHeap+s.liveHeap/4+16<<20
	if regular := r.seconds >= firstSnapshot+s.due[0]; regular || s.collected && (grown || s.growing) {
		if regular {
			s.due[0], s.liveHeap = r.seconds+snapshotEvery, 0
		}
		s.liveHeap, s.collected, s.growing = max(s.liveHeap, now.LiveHeap), false, grown
		take(heapEvent)
	}
	if regular := r.seconds >= firstSnapshot+s.due[1]; regular || now.Goroutines >= 2*s.goroutines+1000 {
		if regular {
			s.due[1] = r.seconds + snapshotEvery
		}
		s.goroutines = now.Goroutines
		take(goroutineEvent)
	}
}

// snapshot takes the profile of a level, and keeps it.
func (r *Recorder) snapshot(name string) (*model.Profile, error) {
	switch now := r.last; {
	case now.MemoryLimit > 0 && now.MemoryLimit-now.GroupMemory < leastHeadroom:
		return nil, fmt.Errorf("only %s of memory were left", detect.Size(max(0, now.MemoryLimit-now.GroupMemory)))
	case name == goroutineEvent && now.Goroutines > mostGoroutines:
		return nil, fmt.Errorf("it would cost too much for %d goroutines", now.Goroutines)
	}
	ev, _ := event.Lookup(name)
	batch, err := r.session.Read([]event.Event{ev})
	if err != nil {
		return nil, err
	}
	if len(batch.Profiles) == 0 {
		return nil, errors.New("the runtime gave none")
	}
	r.keepLevel(batch.Profiles[0], 0)
	return batch.Profiles[0], nil
}

// keepLevel stores the profile of a level, unless the last is more recent than gap.
func (r *Recorder) keepLevel(p *model.Profile, gap time.Duration) {
	s := &r.snapshots
	if s.kept == nil {
		s.kept = map[string]time.Time{}
	}
	if last, ok := s.kept[p.Event]; !ok || time.Since(last) >= gap {
		s.kept[p.Event] = time.Now()
		r.writer.Add(p)
	}
}
