package session

import (
	"runtime"
	"slices"

	"github.com/selfperf/selfperf/internal/engine"
	"github.com/selfperf/selfperf/internal/engine/wall"
	"github.com/selfperf/selfperf/internal/event"
	"github.com/selfperf/selfperf/internal/request/capture"
	"github.com/selfperf/selfperf/internal/sample"
	"github.com/selfperf/selfperf/internal/stitch"
)

func (s *Session) openWall(st *stream) (err error) {
	c := wall.Config{
		Event: st.event, Sink: st, Store: s.store, WakeFD: s.platform.wakeFD(s), InReader: func() bool { return s.inReader },
		Layout: s.platform.layout, Code: stitch.Process{Maps: s.maps}, Memory: s.platform.reader(),
	}
	if st.purpose == forHelp {
		st.source, err = s.watcher.Load().follow(c)
		if s.cfg.Engine == engine.Runtime {
			st.gaps = []engine.Gap{{
				What: "the order of running code", Why: "the runtime engine's samples have no times", Fix: "leave the engine on auto", Chosen: true,
			}}
		}
		return err
	}
	if s.cfg.Engine == engine.Runtime { // whose CPU samples come too late to be of use
		c.Layout = nil
	}
	source, err := wall.Open(c)
	if err == nil {
		st.source = source
	}
	return err
}

// observe shows a CPU sample to each stream of wall time.
func (s *Session) observe(stack *sample.Stack) {
	for _, st := range slices.Backward(s.streams) {
		if st.event.Kind != event.Wall {
			break
		}
		if source, ok := st.source.(wall.Stream); ok {
			source.Observe(stack)
		}
	}
}

// prepareWall keeps the cut of very many goroutines from holding the lock for long.
func (s *Session) prepareWall(st *stream) {
	for more := st.event.Kind == event.Wall; more; {
		more = false
		runtime.Gosched() // as in [Session.read]
		s.locked(func() {
			if source, ok := st.source.(wall.Stream); ok {
				st.call(func() { more = source.Prepare() })
			}
		})
	}
}

// assignRoles opens the stream that follows watched requests, and chooses the one of CPU time that
// they and wall time get their samples from. Where the continuous events have none, a helper
// stream is open for as long as it is needed.
func (s *Session) assignRoles() {
	if s.stopped {
		return
	}
	s.assignRole(capture.Wall, event.Wall, "wall", s.watcher.Load() != nil && !s.paused.Load())
	hasWall := s.find(func(st *stream) bool { return st.event.Kind == event.Wall && st.source != nil }) != nil
	s.assignRole(capture.CPU, event.CPU, "cpu", hasWall && s.cfg.Engine != engine.Runtime && s.platform.layout != nil)
}

func (s *Session) assignRole(role capture.Source, kind event.Kind, name string, needed bool) {
	helper := s.find(func(st *stream) bool { return st.purpose == forHelp && st.role == role })
	at := slices.IndexFunc(s.continuous, func(sub *subscription) bool { return sub.event.Kind == kind && sub.stream.source != nil })
	if at >= 0 && role == capture.CPU {
		s.continuous[at].stream.role, needed = role, false
	}
	switch {
	case needed && helper == nil:
		s.openHelper(name, role)
	case !needed && helper != nil:
		helper.close()
		s.unlist(helper)
	}
}

// openHelper lists the stream even if it fails, so that it is not tried again while it is needed.
func (s *Session) openHelper(name string, role capture.Source) {
	ev, _ := event.Lookup(name)
	st := s.newStream(ev, forHelp)
	st.role = role
	what := "samples of " + name + " for wall time"
	s.contain(what, func() {
		if err := s.openPolled(st); err != nil {
			s.faults.note(engine.Gap{What: what, Why: err.Error()})
		}
	})
	s.list(st)
}

// flushHelpers lets the helpers do what a stream does once in an interval.
func (s *Session) flushHelpers() {
	s.pollAll()
	for _, st := range s.streams {
		if st.purpose == forHelp {
			st.flush()
		}
	}
}
