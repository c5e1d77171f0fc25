package trail

import (
	"slices"
	"sort"

	"github.com/selfperf/selfperf/internal/sample"
)

// Segment is a time in which one goroutine did one thing.
type Segment struct {
	Begin, End int64
	State      State
	Stack      *Stack      // nil if it is not known
	Tags       sample.Tags // nil for those of the request
	Blame      *Blame
}

// Lane is the timeline of one goroutine.
type Lane struct {
	Goroutine uint64
	Segments  []Segment // each begins where the one before ends; there is at least one
	// Finished says that the goroutine was seen to have ended after the last segment, and
	// Moved that it was seen elsewhere just after the request's end.
	Finished, Moved bool
}

// Begin returns when the goroutine was first in the request.
func (l *Lane) Begin() int64 { return l.Segments[0].Begin }

// End returns when it was last.
func (l *Lane) End() int64 { return l.Segments[len(l.Segments)-1].End }

// Lanes returns the timeline. The first lane is the root's, and covers the whole request.
//
// The time between two sightings is shared by them, but neither takes more than its reach.
// What is left has the state [Unseen].
func (t *Trail) Lanes() []*Lane {
	sightings, order := map[uint64][]Sighting{t.Root: nil}, []uint64{t.Root}
	for _, s := range t.Sightings {
		if _, known := sightings[s.Goroutine]; !known {
			order = append(order, s.Goroutine)
		}
		sightings[s.Goroutine] = append(sightings[s.Goroutine], s)
	}
	samples := map[uint64][]Sample{}
	for _, s := range t.CPU {
		if s.Time == 0 {
			s.Goroutine = 0
		}
		samples[s.Goroutine] = append(samples[s.Goroutine], s)
	}
	untimed := &dealer{samples: slices.DeleteFunc(samples[0], func(s Sample) bool { return s.Time != 0 })}
	delete(samples, 0)

	var lanes []*Lane
	for _, id := range order {
		own := onCPU{samples: samples[id], untimed: untimed}
		sort.Slice(own.samples, func(i, j int) bool { return own.samples[i].Time < own.samples[j].Time })
		if l := t.lane(id, own.correct(sightings[id])); len(l.Segments) > 0 {
			l.Segments = own.fill(l.Segments)
			lanes = append(lanes, l)
		}
	}
	return lanes
}

func (t *Trail) lane(id uint64, sightings []Sighting) *Lane {
	l := &Lane{Goroutine: id}
	root := id == t.Root
	covered, between := t.Start, Unseen
	add := func(s Segment) {
		if s.Begin, s.End = max(s.Begin, covered), min(s.End, t.End); s.Begin >= s.End {
			return
		}
		if s.Begin > covered && (root || len(l.Segments) > 0) {
			l.Segments = append(l.Segments, Segment{Begin: covered, End: s.Begin, State: between})
		}
		l.Segments, covered, between = append(l.Segments, s), s.End, Unseen
	}
	for i, s := range sightings {
		before, after := int64(s.Reach), int64(s.Reach)
		if i > 0 {
			before = min(before, (s.From-sightings[i-1].Until+1)/2)
		} else if !root {
			before /= 3 // half of the usual time between looks
		}
		if i+1 < len(sightings) && sightings[i+1].From <= t.End {
			after = min(after, (sightings[i+1].From-s.Until)/2)
		}
		l.Finished = s.State == Gone
		switch {
		case s.From > t.End:
			l.Moved = s.State != Running && s.State != Runnable
		case s.State == Gone:
			between = Gone
		default:
			add(Segment{s.From - before, s.Until + after, s.State, s.Stack, s.Tags, s.Blame})
		}
	}
	if root {
		add(Segment{Begin: covered, End: t.End, State: between})
	}
	return l
}
