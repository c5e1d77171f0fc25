package session

import (
	"time"

	"github.com/selfperf/selfperf/internal/engine/wall"
	"github.com/selfperf/selfperf/internal/model"
	"github.com/selfperf/selfperf/internal/platform/clock"
	"github.com/selfperf/selfperf/internal/request/capture"
)

// noteSlow follows a poll of all streams that began at the given time. It hands
// the cutter the slow requests whose samples have all come, and returns how long
// the others can wait.
func (s *Session) noteSlow(polled int64) time.Duration {
	ended := s.store.Waiting()
	if ended == 0 {
		return time.Hour
	}
	if passed := polled - int64(wall.Lag); ended <= passed {
		select {
		case s.settled <- passed:
		default:
		}
	}
	return wall.Lag
}

// settle makes captures of the slow requests that ended by the given time. It
// runs without the mutex.
func (s *Session) settle(passed int64) {
	s.contain("a slow request", func() { s.store.Settle(passed, s.symbolizer) })
}

// publishSlow delivers the captures of an interval, each in a batch of its own.
func (s *Session) publishSlow() {
	for _, profiles := range s.store.Cut() {
		s.deliver(&model.Batch{Resource: s.cfg.Resource, Profiles: profiles})
	}
}

// SlowRequests returns the latest captures, newest first. If a slow request has
// only just ended, it waits for its last samples.
func (s *Session) SlowRequests() []*capture.Capture {
	asked := clock.Monotonic()
	if s.store.Waiting() != 0 {
		time.Sleep(wall.Lag)
	}
	if s.enter() == nil {
		defer s.workers.Done()
		s.locked(func() { s.pollAll() })
		s.settle(asked)
	}
	return s.store.Captures()
}
