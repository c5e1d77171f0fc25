package capture

import (
	"cmp"
	"slices"
	"sort"
	"time"

	"github.com/selfperf/selfperf/internal/platform/cgroup"
	"github.com/selfperf/selfperf/internal/request/trail"
	"github.com/selfperf/selfperf/internal/sample"
)

const (
	maxNeighbours = 4096
	// neighboursPerCapture is enough to tell a share within a few percent.
	neighboursPerCapture = 256
	recentTags           = 8
)

// neighbours are the latest CPU samples of the whole process, kept while requests are watched.
type neighbours struct {
	ring []trail.Sample
	next int
	tags [recentTags]sample.Tags
	turn int
}

func (n *neighbours) add(s trail.Sample) {
	if len(n.ring) < maxNeighbours {
		n.ring = append(n.ring, s)
	} else {
		n.ring[n.next] = s
	}
	n.next = (n.next + 1) % maxNeighbours
}

// shareTags returns a copy of tags.
func (n *neighbours) shareTags(tags sample.Tags) sample.Tags {
	for _, old := range n.tags {
		if string(old) == string(tags) {
			return old
		}
	}
	n.turn = (n.turn + 1) % recentTags
	n.tags[n.turn] = slices.Clone(tags)
	return n.tags[n.turn]
}

// between returns a fair choice of the samples between two times, in the order of time.
func (n *neighbours) between(from, to int64) (chosen []trail.Sample) {
	inside := 0
	for i := range n.ring {
		if t := n.ring[i].Time; from <= t && t <= to {
			inside++
		}
	}
	for i, credit := 0, 0; i < len(n.ring); i++ {
		if t := n.ring[i].Time; from <= t && t <= to {
			if credit += min(inside, neighboursPerCapture); credit >= inside {
				chosen, credit = append(chosen, n.ring[i]), credit-inside
			}
		}
	}
	sort.Slice(chosen, func(i, j int) bool { return chosen[i].Time < chosen[j].Time })
	return chosen
}

// Running is the reader's. It returns the stack of a goroutine's latest CPU sample since a
// time, or nil.
func (st *Store) Running(goroutine uint64, since int64) *trail.Stack {
	n := &st.neighbours
	for back := 1; back <= min(len(n.ring), neighboursPerCapture); back++ {
		if s := &n.ring[(n.next-back+len(n.ring))%len(n.ring)]; s.Goroutine == goroutine && s.Time >= since {
			return s.Stack
		}
	}
	return nil
}

const (
	// quotaPeriod is the usual period of a cgroup's quota, and the time between our readings.
	quotaPeriod = 100 * time.Millisecond
	maxReadings = 1024
	// findEvery is how often the quota is looked for again, since it can be set at any time.
	findEvery = time.Minute
)

// throttling is the latest readings of the cgroup's counters.
type throttling struct {
	read     func() (cgroup.Throttling, bool)
	found    int64
	readings []reading // oldest first
}

type reading struct {
	at int64
	cgroup.Throttling
}

// note takes a reading, unless the last was after the given time.
func (t *throttling) note(now, unlessAfter int64) {
	if t.read == nil || now-t.found > int64(findEvery) {
		t.read, t.found = cgroup.Find().Throttling, now
	}
	if n := len(t.readings); n > 0 && t.readings[n-1].at > unlessAfter {
		return
	}
	if counters, ok := t.read(); ok {
		if len(t.readings) == maxReadings {
			t.readings = slices.Delete(t.readings, 0, maxReadings/4)
		}
		t.readings = append(t.readings, reading{now, counters})
	}
}

// between returns the most for which one thread can have been stopped between two times.
func (t *throttling) between(from, to int64) time.Duration {
	at := func(when int64) int {
		i, _ := slices.BinarySearchFunc(t.readings, when, func(r reading, when int64) int { return cmp.Compare(r.at, when) })
		return i
	}
	first, last := at(from), min(at(to), len(t.readings)-1)
	if first > 0 && from-t.readings[first-1].at < int64(3*quotaPeriod) {
		first--
	}
	if first >= last {
		return 0
	}
	before, after := t.readings[first], t.readings[last]
	// The kernel sums the time over processors.
	return min(after.Time-before.Time, time.Duration(after.ThrottledPeriods-before.ThrottledPeriods)*quotaPeriod)
}
