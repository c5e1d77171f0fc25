package session

import (
	"slices"

	"github.com/selfperf/selfperf/internal/engine"
	"github.com/selfperf/selfperf/internal/engine/wall"
	"github.com/selfperf/selfperf/internal/event"
	"github.com/selfperf/selfperf/internal/request/capture"
	"github.com/selfperf/selfperf/internal/sample"
	"github.com/selfperf/selfperf/internal/stitch"
)

// helpers are the streams that nobody asked for. Their samples reach no profile
// of their own.
type helpers struct {
	// cpu gives wall its stacks for time on a CPU, if the events lack one.
	cpu *source
	// watched samples the wall time of watched requests, if the events lack wall.
	watched *source
}

func (s *Session) openWall(src *source, continuous bool) error {
	if continuous && !s.hasRole(capture.Wall) {
		src.role = capture.Wall
	}
	c := wall.Config{
		Event: src.event, WatchedOnly: src.helper, Sink: src, Store: s.store,
		Code: stitch.Process{Maps: s.maps}, Memory: s.platform.reader(),
	}
	if s.cfg.Engine != engine.Runtime { // whose CPU samples come too late to be of use
		c.Layout = s.platform.layout
	}
	stream, err := wall.Open(c)
	if err == nil {
		src.stream, s.walls = stream, append(s.walls, src)
	}
	return err
}

// hasRole says whether a stream gives captures that kind of sample.
func (s *Session) hasRole(role capture.Source) bool {
	has := func(src *source) bool { return src.role == role }
	return slices.ContainsFunc(s.walls, has) || slices.ContainsFunc(s.sources, has)
}

// observe shows a CPU sample to each stream of wall time.
func (s *Session) observe(stack *sample.Stack) {
	for _, src := range s.walls {
		if stream, ok := src.stream.(wall.Stream); ok {
			stream.Observe(stack)
		}
	}
}

// tendHelpers opens and closes helpers as they are needed. One that fails is not
// tried again, and Status says why.
func (s *Session) tendHelpers() {
	h := &s.helpers
	if h.watched == nil && !s.hasRole(capture.Wall) && s.store.Stats().Watched > 0 {
		h.watched = s.openHelper("wall", capture.Wall, func(src *source) error { return s.openWall(src, true) })
	}
	s.walls = slices.DeleteFunc(s.walls, func(src *source) bool { return src.stream == nil })
	switch needed := len(s.walls) > 0 && s.cfg.Engine != engine.Runtime && s.platform.layout != nil && !s.hasRole(capture.CPU); {
	case needed && h.cpu == nil:
		h.cpu = s.openHelper("cpu", capture.CPU, func(src *source) (err error) {
			src.stream, err = s.platform.openSampler(s, src, s.limits(src.event, true), 0)
			return err
		})
	case !needed && h.cpu != nil:
		s.closeStream(h.cpu)
		h.cpu = nil
	}
}

func (s *Session) openHelper(name string, role capture.Source, open func(*source) error) *source {
	src := &source{session: s, role: role, helper: true, since: now()}
	s.contain("samples of "+name+" for wall time", func() {
		events, err := event.Parse(name)
		if err == nil {
			src.event = events[0]
			err = open(src)
		}
		if err != nil {
			s.faults = append(s.faults, engine.Gap{What: "samples of " + name + " for wall time", Why: err.Error()})
		}
	})
	return src
}

// flushHelpers lets the helpers do what a stream does once in an interval.
func (s *Session) flushHelpers() {
	for _, src := range [...]*source{s.helpers.cpu, s.helpers.watched} {
		if src != nil {
			src.since = now()
			s.use(src, func() { src.stream.Flush() })
		}
	}
}
