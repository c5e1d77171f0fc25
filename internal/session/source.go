package session

import (
	"fmt"

	"github.com/selfperf/selfperf/internal/aggregate"
	"github.com/selfperf/selfperf/internal/engine"
	"github.com/selfperf/selfperf/internal/engine/budget"
	"github.com/selfperf/selfperf/internal/engine/goprof"
	"github.com/selfperf/selfperf/internal/event"
	"github.com/selfperf/selfperf/internal/request/capture"
	"github.com/selfperf/selfperf/internal/sample"
	"github.com/selfperf/selfperf/internal/stitch"
)

// source is one event's way from its stream to its table. It is the stream's
// [engine.Sink].
type source struct {
	session *Session
	event   event.Event
	role    capture.Source
	helper  bool          // it has no table
	stream  engine.Stream // nil once closed
	info    engine.Info   // as of then
	gaps    []engine.Gap  // of the choice of stream

	stitcher *stitch.Stitcher
	stack    sample.Stack
	table    *aggregate.Table
	since    moment
	totals   aggregate.Stats // of the intervals that were cut
	threads  map[int32]bool
	lastTID  int32

	// The runtime has one CPU profiler, so a window on it follows the continuous source.
	followers []*source
	leader    *source
}

func (s *Session) newSource(ev event.Event) *source {
	return &source{
		session: s, event: ev, role: capture.Other, since: now(),
		table: aggregate.NewTable(0), threads: make(map[int32]bool),
	}
}

// Raw implements [engine.Sink].
func (src *source) Raw(raw *sample.Raw) { src.Stack(src.unwind(raw)) }

// unwind returns a stack that is good until the next call.
func (src *source) unwind(raw *sample.Raw) *sample.Stack {
	if src.stitcher == nil {
		src.stitcher = stitch.New(stitch.Arch(), stitch.Process{Maps: src.session.maps}, src.event.CallGraph, src.event.MaxStack)
	}
	src.stitcher.Stitch(raw, &src.stack)
	return &src.stack
}

// Stack implements [engine.Sink].
func (src *source) Stack(stack *sample.Stack) {
	if src.role == capture.CPU {
		src.session.observe(stack)
	}
	if src.session.store.Pass(src.role, stack); src.helper {
		return
	}
	src.table.Add(stack)
	src.noteThread(stack.TID)
	for _, follower := range src.followers {
		follower.table.Add(stack)
	}
}

// Lost implements [engine.Sink].
func (src *source) Lost(count, value int64) {
	if src.helper {
		return
	}
	src.table.Lost(count, value)
	for _, follower := range src.followers {
		follower.table.Lost(count, value)
	}
}

// mostThreadNames bounds the names that one profile has.
const mostThreadNames = 1024

func (src *source) noteThread(tid int32) {
	if tid == src.lastTID || tid == 0 {
		return
	}
	src.lastTID = tid
	if len(src.threads) < mostThreadNames {
		src.threads[tid] = true
	}
}

// describe returns how the source runs, or last ran.
func (src *source) describe() engine.Info {
	if src.leader != nil {
		return src.leader.describe()
	}
	info := src.info
	if src.stream != nil {
		info = src.stream.Info()
	}
	info.Gaps = append(info.Gaps[:len(info.Gaps):len(info.Gaps)], src.gaps...)
	return info
}

// openSources opens all events or none.
func (s *Session) openSources(events []event.Event, continuous bool) ([]*source, error) {
	var sources []*source
	hasCPU := false
	for _, ev := range events {
		src := s.newSource(ev)
		if continuous && ev.Kind == event.CPU && !hasCPU {
			src.role, hasCPU = capture.CPU, true
		}
		if err := s.openStream(src, continuous); err != nil {
			s.closeSources(sources)
			return nil, err
		}
		sources = append(sources, src)
	}
	return sources, nil
}

func (s *Session) openStream(src *source, continuous bool) (err error) {
	switch ev := src.event; {
	case ev.Kind == event.Runtime:
		src.stream, err = s.runtime.Open(ev.Base, ev.Period, src)
	case ev.Kind == event.Wall:
		err = s.openWall(src, continuous)
	case s.cfg.Engine == engine.Runtime:
		err = s.openRuntimeEngine(src, nil)
	default:
		src.stream, err = s.platform.openSampler(s, src, s.limits(ev, continuous), 0)
		if err != nil && s.cfg.Engine == engine.Auto && ev.Kind == event.CPU && ev.User == ev.Kernel {
			err = s.openRuntimeEngine(src, err)
		}
	}
	return err
}

// openRuntimeEngine samples by runtime/pprof: because it was named, or else because
// of the error that the better engines gave.
func (s *Session) openRuntimeEngine(src *source, because error) (err error) {
	if ev := src.event; ev.Kind != event.CPU || ev.User != ev.Kernel {
		return fmt.Errorf("the runtime engine cannot sample %s: it has only the whole of CPU time; this event needs the perf or bpf engine", ev.Name)
	}
	if err := s.platform.mayUseTimers(); err != nil {
		return fmt.Errorf("no engine can sample %s: %w", src.event.Name, err)
	}
	if because != nil {
		src.gaps = append(src.gaps, engine.Gap{What: "the other engines", Why: because.Error()})
	}
	for _, other := range s.sources {
		if other.event.Kind == event.CPU && other.stream != nil && other.describe().Engine == engine.Runtime {
			other.stream.Flush()
			src.leader, other.followers = other, append(other.followers, src)
			return nil
		}
	}
	src.stream, err = goprof.OpenCPU(src)
	return err
}

// timerRate is a rate that timers reach on every kernel.
const timerRate = 100

// limits keeps the rate and the engine that the user named, unless they set a budget too.
func (s *Session) limits(ev event.Event, continuous bool) budget.Limits {
	if !continuous {
		return budget.Limits{Share: s.cfg.Budget}
	}
	timersWillDo := !ev.RateNamed || ev.Kind == event.CPU && ev.Interval().Seconds()*timerRate >= 1
	return budget.Limits{
		Share:       s.cfg.Budget,
		MayLower:    s.cfg.BudgetSet || !ev.RateNamed,
		MayUseTimer: s.cfg.BudgetSet || s.cfg.Engine == engine.Auto && timersWillDo,
	}
}
