package session

import (
	"errors"
	"fmt"
	"slices"

	"github.com/selfperf/selfperf/internal/engine"
	"github.com/selfperf/selfperf/internal/event"
	"github.com/selfperf/selfperf/internal/request/capture"
)

// openAll opens what the settings name, as far as this machine has it.
func (s *Session) openAll() error {
	if err := s.openContinuous(true); err != nil {
		return err
	}
	if s.cfg.Strict {
		return s.refuseGaps()
	}
	return nil
}

// openContinuous opens the events and the flight recorder. What cannot run is a fault, unless the
// session is starting and the program has asked for the impossible.
func (s *Session) openContinuous(starting bool) error {
	var subs []*subscription
	defer s.locked(func() {
		s.continuous = subs
		s.assignRoles()
	})
	for _, ev := range s.cfg.Events {
		sub, err := s.subscribe(ev, forProfiles)
		if errors.Is(err, ErrStopped) { // during Resume
			s.unsubscribe(subs)
			subs = s.continuous
			return err
		}
		if err != nil && starting && s.cfg.Engine != engine.Auto && ev.Kind != event.Runtime && ev.Kind != event.Wall {
			denied := !s.engineRuns()
			cpuOnly := s.cfg.Engine == engine.Timer || s.cfg.Engine == engine.Runtime
			switch {
			case s.cfg.EngineInCode && (denied || cpuOnly && s.cfg.EventsInCode):
				return err
			case denied:
				s.faults.add(Gap{Fault: true, Gap: engine.Gap{What: "the " + s.cfg.Engine + " engine", Why: err.Error()}})
				s.cfg.Engine = engine.Auto
				s.checkRights()
				sub, err = s.subscribe(ev, forProfiles)
			}
		}
		if err != nil {
			s.faults.add(Gap{Fault: true, Events: []string{ev.Name}, Gap: engine.Gap{What: "the event " + ev.Name, Why: err.Error()}})
		} else {
			subs = append(subs, sub)
		}
	}
	if s.cfg.Recorder == nil {
		return nil
	}
	err := s.openRecorder()
	if err != nil && starting && s.cfg.RecorderInCode && s.cfg.EngineInCode {
		return fmt.Errorf("flight recorder: %w", err)
	}
	if err != nil && !errors.Is(err, ErrStopped) {
		s.faults.add(Gap{Fault: true, Gap: engine.Gap{What: "the flight recorder", Why: err.Error()}})
	}
	return nil
}

// engineRuns tells an engine that is denied from an event that it lacks, by trying CPU time.
func (s *Session) engineRuns() bool {
	cpu, _ := event.Lookup("cpu")
	subs, err := s.subscribeAll([]event.Event{cpu}, forWindow)
	s.unsubscribe(subs)
	return err == nil
}

// Paused reports whether the continuous events are closed for now.
func (s *Session) Paused() bool { return s.paused.Load() }

// sampled returns the subscriptions that are to be cut. Those of a paused session stay only to
// be reported.
func (s *Session) sampled() []*subscription {
	if s.paused.Load() {
		return nil
	}
	return s.continuous
}

// change runs f between two intervals, and then delivers the profiles that it has cut.
func (s *Session) change(f func() ([]cut, error)) (err error) {
	if err := s.enter(); err != nil {
		return err
	}
	defer s.workers.Done()
	s.control.Lock()
	defer s.control.Unlock()
	defer s.wake()
	s.contain("the profiles of an interval", func() {
		s.measure(func() {
			var cuts []cut
			cuts, err = f()
			s.publish(cuts)
		})
	})
	return err
}

// Flush delivers what has been sampled so far.
func (s *Session) Flush() error {
	s.SettledStore() // which waits for the last samples of those that have just ended
	return s.change(func() ([]cut, error) { return s.takeCuts(s.sampled()), nil })
}

// Pause closes the continuous events and the flight recorder.
func (s *Session) Pause() error {
	return s.change(func() ([]cut, error) {
		cuts := s.unsubscribe(s.sampled())
		s.paused.Store(true)
		s.locked(func() {
			if st := s.find((*stream).records); st != nil {
				st.close()
				s.unlist(st)
			}
		})
		return cuts, nil
	})
}

// Resume opens what Pause has closed.
func (s *Session) Resume() error {
	return s.change(func() ([]cut, error) {
		if !s.paused.Load() {
			return nil, nil
		}
		s.checkRights()
		s.faults.forgetEvents()
		err := s.openContinuous(false)
		s.paused.Store(err != nil)
		return nil, err
	})
}

// SetEvents replaces the continuous events, or fails and leaves them. Those that stay the same
// go on without a gap.
func (s *Session) SetEvents(events []event.Event) error {
	return s.change(func() ([]cut, error) {
		s.checkRights()
		old := s.sampled()
		find := func(subs []*subscription, ev event.Event) int {
			return slices.IndexFunc(subs, func(sub *subscription) bool { return sub.event.String() == ev.String() && sub.event.Name == ev.Name })
		}
		added, err := s.subscribeAll(slices.DeleteFunc(slices.Clone(events), func(ev event.Event) bool { return find(old, ev) >= 0 }), forProfiles)
		if err != nil {
			return nil, err
		}
		cuts := s.takeCuts(old)
		s.takeCuts(added) // for the moment in which both ran, the old ones count
		all := slices.Concat(old, added)
		var next []*subscription
		for _, ev := range events {
			next = append(next, all[find(all, ev)])
		}
		s.cfg.Events = events
		s.faults.forgetEvents()
		s.locked(func() {
			for _, sub := range old {
				if sub.stream.role == capture.CPU {
					sub.stream.role = capture.Other
				}
			}
			s.continuous = next
			s.assignRoles()
		})
		s.unsubscribe(slices.DeleteFunc(all, func(sub *subscription) bool { return slices.Contains(next, sub) && !s.paused.Load() }))
		return cuts, nil
	})
}
