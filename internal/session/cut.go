package session

import (
	"fmt"
	"time"

	"github.com/selfperf/selfperf/internal/aggregate"
	"github.com/selfperf/selfperf/internal/engine"
	"github.com/selfperf/selfperf/internal/engine/budget"
	"github.com/selfperf/selfperf/internal/engine/goprof"
	"github.com/selfperf/selfperf/internal/event"
	"github.com/selfperf/selfperf/internal/model"
	"github.com/selfperf/selfperf/internal/platform/clock"
)

// moment is one time on each clock.
type moment struct {
	wall      time.Time
	monotonic int64
	cpu       time.Duration // of the process
}

func now() moment { return moment{time.Now(), clock.Monotonic(), clock.ProcessCPU()} }

// cut is the counts of one event over one window, yet to be named.
type cut struct {
	header   aggregate.Header
	interval *aggregate.Interval
}

func (s *Session) cutEachInterval() {
	ticker := time.NewTicker(s.cfg.Interval)
	defer ticker.Stop()
	last := s.began
	for {
		select {
		case <-s.stopping:
			return
		case passed := <-s.settled:
			s.measure(func() { s.settle(passed) })
		case <-ticker.C:
			s.containUnlocked("the profiles of an interval", func() { s.measure(s.cutInterval) })
			// Only now, so that the first profile, which meets most functions, has no bound.
			end := now()
			s.names.Grant(budget.Allow(s.cfg.Budget, end.cpu-last.cpu, time.Duration(end.monotonic-last.monotonic)).ForLines())
			last = end
		}
	}
}

func (s *Session) cutInterval() {
	var cuts []cut
	s.locked(func() {
		if s.stopped {
			return
		}
		s.pruneMappings()
		s.pollAll()
		s.flushHelpers()
		for _, src := range s.sources {
			s.use(src, func() { src.stream.Flush() })
		}
		cuts = s.cutAll(s.sources)
	})
	s.publish(cuts)
}

// keepMappings is how long a mapping outlives the profiles that are under way, for
// the captures of slow requests.
const keepMappings = time.Minute

func (s *Session) pruneMappings() {
	oldest := clock.Monotonic()
	if s.cfg.Recorder != nil {
		oldest -= int64(s.cfg.Recorder.Window)
	}
	for src := range s.all {
		if src != s.recorder {
			oldest = min(oldest, src.since.monotonic)
		}
	}
	s.maps.Prune(oldest - int64(keepMappings))
}

// cutAll takes the counts of sources that were flushed or closed.
func (s *Session) cutAll(sources []*source) []cut {
	var cuts []cut
	end := now()
	for _, src := range sources {
		s.contain("a profile of "+src.event.Name, func() { cuts = append(cuts, s.cut(src, end)) })
	}
	return cuts
}

func (s *Session) cut(src *source, end moment) cut {
	info := s.describe(src)
	c := cut{interval: src.table.Cut(), header: aggregate.Header{
		Event:     src.event.Name,
		ValueType: model.ValueType{Name: src.event.Name, Unit: src.event.Unit},
		Period:    info.Period,
		Start:     src.since.wall, Monotonic: src.since.monotonic,
		Duration: time.Duration(max(1, end.monotonic-src.since.monotonic)),
		Comments: comments(src.event, info),
		Threads:  s.platform.nameThreads(src.threads),
	}}
	if src.event.Kind == event.Runtime {
		c.header.CountType, c.header.ValueType, _ = goprof.Types(src.event.Base)
	}
	src.totals.Add(c.interval.Stats())
	src.since, src.lastTID = end, 0
	clear(src.threads)
	return c
}

// comments tells the reader of a profile how it was taken, and what it lacks.
func comments(ev event.Event, info engine.Info) []string {
	lines := []string{fmt.Sprintf("selfperf: %s on the %s engine", ev, info.Engine)}
	if info.Rate > 0 {
		lines = append(lines, fmt.Sprintf("real rate: %.4g Hz", info.Rate))
	}
	if info.Running > 0 {
		lines = append(lines, fmt.Sprintf("multiplexed: the counter ran %.1f%% of the time, and values are scaled", 100*info.Running))
	}
	for _, gap := range info.Gaps {
		lines = append(lines, fmt.Sprintf("missing %s: %s", gap.What, gap.Why))
	}
	return lines
}

// publish names and delivers an interval's profiles.
func (s *Session) publish(cuts []cut) {
	if batch, err := s.name(cuts); err != nil {
		s.locked(func() { s.noteFault("a batch of profiles", err.Error()) })
	} else if len(batch.Profiles) > 0 {
		s.deliver(batch)
	}
	s.publishSlow()
	s.logGaps()
}

// nameOnDemand is name for a caller who waits, and whom the budget does not bind.
func (s *Session) nameOnDemand(cuts []cut) (batch *model.Batch, err error) {
	defer s.names.Exempt()()
	s.measure(func() { batch, err = s.name(cuts) })
	return batch, err
}

// name makes the profiles. It runs without the mutex.
func (s *Session) name(cuts []cut) (batch *model.Batch, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("selfperf panicked while naming frames: %v", cause)
		}
	}()
	batch = &model.Batch{Resource: s.cfg.Resource}
	for _, c := range cuts {
		batch.Profiles = append(batch.Profiles, c.interval.Profile(c.header, s.symbolizer))
	}
	return batch, nil
}
