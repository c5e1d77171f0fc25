package session

import (
	"fmt"
	"time"

	"github.com/selfperf/selfperf/internal/engine/budget"
	"github.com/selfperf/selfperf/internal/model"
	"github.com/selfperf/selfperf/internal/platform/clock"
)

func (s *Session) cutEachInterval() {
	ticker := time.NewTicker(s.cfg.Interval)
	defer ticker.Stop()
	last := s.began
	for {
		select {
		case <-s.stopping:
			return
		case <-s.admitted:
			s.measure(s.settle)
		case <-ticker.C:
			at := now()
			s.cutInterval(time.Duration(budget.Allow(s.cfg.Budget, at.cpu-last.cpu, time.Duration(at.monotonic-last.monotonic))))
			// Only now, so that the first profile, which meets most functions, has no bound.
			end := now()
			s.names.Grant(budget.Allow(s.cfg.Budget, end.cpu-last.cpu, time.Duration(end.monotonic-last.monotonic)).ForLines())
			last = end
		}
	}
}

// cutInterval cuts, names and delivers the continuous profiles.
func (s *Session) cutInterval(allowance time.Duration) {
	s.control.Lock()
	defer s.control.Unlock()
	s.contain("the profiles of an interval", func() {
		s.measure(func() {
			var stopped bool
			var due []*subscription
			s.locked(func() {
				if stopped = s.stopped; !stopped {
					s.pruneMappings()
					s.flushHelpers()
					due = s.due(allowance)
				}
			})
			if !stopped {
				s.publish(s.takeCuts(due))
			}
		})
	})
}

// keepMappings is how long a mapping outlives the profiles that are under way, for
// the captures of slow requests.
const keepMappings = time.Minute

func (s *Session) pruneMappings() {
	oldest := clock.Monotonic()
	if s.cfg.Recorder != nil {
		oldest -= int64(s.cfg.Recorder.Window)
	}
	for _, st := range s.streams {
		for sub := range st.allSubscribers {
			oldest = min(oldest, sub.since.monotonic)
		}
	}
	s.maps.Prune(oldest - int64(keepMappings))
}

// publish names and delivers an interval's profiles.
func (s *Session) publish(cuts []cut) {
	if batch, err := s.name(cuts); err != nil {
		s.faults.note(ourFault("a batch of profiles", err.Error()))
	} else if len(batch.Profiles) > 0 {
		s.deliver(batch)
		s.tellTaps(batch)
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
		cost := timeOf(func() { batch.Profiles = append(batch.Profiles, c.interval.Profile(c.header, s.symbolizer)) })
		s.charge(c.sub, 2*cost, true) // the export takes about as long
	}
	return batch, nil
}
