package session

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/selfperf/selfperf/internal/aggregate"
	"github.com/selfperf/selfperf/internal/code/mapping"
	"github.com/selfperf/selfperf/internal/code/symbol/native"
	"github.com/selfperf/selfperf/internal/engine"
	"github.com/selfperf/selfperf/internal/event"
	"github.com/selfperf/selfperf/internal/request/capture"
)

// Report is the state of a session.
type Report struct {
	Running  bool
	Paused   bool
	Events   []EventReport
	Recorder *EventReport
	Helpers  []EventReport
	Gaps     []Gap

	Mappings mapping.Stats
	Names    native.Stats
	Requests capture.Stats

	// Cost is our CPU time, and ProcessCPU the whole process's, since the start.
	Cost, ProcessCPU time.Duration
}

// EventReport is the state of one event.
type EventReport struct {
	Event event.Event
	engine.Info
	aggregate.Stats
}

// Gap is an [engine.Gap], and the events that have it.
type Gap struct {
	engine.Gap
	Events []string
	Fault  bool // a setting could not be followed
}

// Report returns the state now, or as it was at Stop.
func (s *Session) Report() Report {
	s.mu.Lock()
	defer s.mu.Unlock()
	end := s.ended
	if !s.stopped {
		s.pollAll() // so that the counters are up to date
		end = now()
	}
	r := Report{
		Running: !s.stopped, Paused: s.paused.Load(), Gaps: s.gaps(),
		Mappings: s.maps.Stats(), Names: s.names.Stats(), Requests: s.store.Stats(),
		Cost: time.Duration(s.cost.Load()), ProcessCPU: end.cpu - s.began.cpu,
	}
	for _, sub := range s.continuous {
		e := EventReport{Event: sub.event, Info: s.describe(sub.stream), Stats: s.totals[sub.event.Name]}
		e.Add(sub.table.Stats())
		r.Events = append(r.Events, e)
	}
	for _, st := range s.streams {
		e := EventReport{Event: st.event, Info: s.describe(st), Stats: aggregate.Stats{Samples: st.taken, Lost: st.lost}}
		if st.source != nil {
			r.Cost += e.Cost
		}
		switch st.purpose {
		case forRecorder:
			r.Recorder = &e
		case forHelp:
			r.Helpers = append(r.Helpers, e)
		}
	}
	return r
}

// describe says how a stream runs, or last ran, and adds what the process as a whole lacks.
func (s *Session) describe(st *stream) engine.Info {
	info := st.info
	if st.source != nil && !st.blocks {
		s.contain("the state of "+st.event.Name, func() { info = st.source.Info() })
	}
	info.Gaps = slices.Concat(info.Gaps, st.gaps)
	if info.KernelFrames {
		info.Gaps = append(info.Gaps, s.platform.kernelNameGaps()...)
	}
	if s.cfg.Engine == engine.Runtime && info.Engine == engine.Runtime {
		for i := range info.Gaps {
			info.Gaps[i].Chosen = true
		}
	}
	return info
}

// gaps lists each thing that is missing once.
func (s *Session) gaps() []Gap {
	var gaps []Gap
	for _, sub := range s.continuous {
		gaps = addGaps(gaps, sub.event.Name, s.describe(sub.stream).Gaps)
		gaps = addGaps(gaps, sub.event.Name, sub.pace.gaps())
	}
	for _, st := range s.streams {
		name := "CPU samples for wall time"
		switch {
		case st.purpose == forRecorder:
			name = "flight recorder"
		case st.purpose != forHelp:
			continue
		case st.role == capture.Wall:
			name = "wall time of slow requests"
		}
		gaps = addGaps(gaps, name, s.describe(st).Gaps)
	}
	return append(append(gaps, s.routeGap()...), s.faults.list()...)
}

//go:noinline
func addGaps(gaps []Gap, event string, more []engine.Gap) []Gap {
	for i := range more {
		at := 0
		for at < len(gaps) && gaps[at].Gap != more[i] {
			at++
		}
		if at == len(gaps) {
			gaps = append(gaps, Gap{Gap: more[i]})
		}
		gaps[at].Events = append(gaps[at].Events, event)
	}
	return gaps
}

// String says what is missing, why, and how to get it.
func (g Gap) String() string {
	text := g.What
	if len(g.Events) > 0 {
		text += " (" + strings.Join(g.Events, ", ") + ")"
	}
	text += ": " + g.Why
	if g.Fix != "" {
		text += ". Fix: " + g.Fix
	}
	return text
}

func (s *Session) refuseGaps() error {
	var errs []error
	for _, gap := range s.gaps() {
		if !gap.Chosen {
			errs = append(errs, fmt.Errorf("strict mode, and missing %s", gap))
		}
	}
	return errors.Join(errs...)
}

// logGaps tells of all that has gone missing since the last call: of each fault as an error,
// and of the rest in one warning.
func (s *Session) logGaps() {
	var gaps []Gap
	s.locked(func() { gaps = s.gaps() })
	var missing []string
	for _, gap := range gaps {
		switch {
		case gap.Chosen || !s.faults.isNew(gap.What):
		case gap.Fault:
			s.cfg.Logger.Error("selfperf: going on without "+gap.What, "error", gap.Why)
		default:
			missing = append(missing, gap.String())
		}
	}
	if len(missing) > 0 {
		s.cfg.Logger.Warn("selfperf: profiles lack some detail", "missing", strings.Join(missing, " | "))
	}
}
