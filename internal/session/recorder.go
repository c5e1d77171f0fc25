package session

import (
	"errors"
	"time"

	"github.com/selfperf/selfperf/internal/engine"
	"github.com/selfperf/selfperf/internal/engine/budget"
	"github.com/selfperf/selfperf/internal/event"
	"github.com/selfperf/selfperf/internal/model"
	"github.com/selfperf/selfperf/internal/platform/clock"
	"github.com/selfperf/selfperf/internal/sample"
)

// RecorderConfig describes a flight recorder.
type RecorderConfig struct {
	Event    event.Event // of CPU time
	Window   time.Duration
	MaxBytes int
}

func (s *Session) openRecorder(cfg RecorderConfig) (src *source, err error) {
	if s.cfg.Engine == engine.Runtime {
		return nil, errors.New("the runtime engine cannot record")
	}
	src = s.newSource(cfg.Event)
	src.stream, err = s.platform.openSampler(s, src, budget.Limits{Share: s.cfg.Budget}, cfg.MaxBytes)
	return src, err
}

// Snapshot returns what the flight recorder holds, while it goes on.
func (s *Session) Snapshot() (*model.Batch, error) {
	c, err := s.cutSnapshot()
	if err != nil {
		return nil, err
	}
	defer s.workers.Done()
	return s.nameOnDemand([]cut{c})
}

// cutSnapshot counts the caller among the workers if it succeeds.
func (s *Session) cutSnapshot() (c cut, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.stopped:
		return c, ErrStopped
	case s.recorder == nil:
		return c, errors.New("there is no flight recorder: start the profiler with WithFlightRecorder")
	}
	end := now()
	shot := &snapshot{source: s.newSource(s.recorder.event), first: end.monotonic, last: end.monotonic}
	shot.leader = s.recorder
	s.pollThreads()
	s.use(s.recorder, func() {
		s.recorder.stream.(engine.Recorder).Snapshot(end.monotonic-int64(s.cfg.Recorder.Window), shot)
	})
	if s.recorder.stream == nil {
		return c, errors.New("the flight recorder has failed; Status says why")
	}
	// The window is as long as the memory has lasted.
	shot.since = moment{wall: end.wall.Add(time.Duration(shot.first - end.monotonic)), monotonic: shot.first}
	s.workers.Add(1)
	return s.cut(shot.source, end), nil
}

// snapshot is a source that notes its first sample, and takes none from after the call.
type snapshot struct {
	*source
	first, last int64
	polled      int64 // when the other streams last were
}

const snapshotPoll = 10 * time.Millisecond

func (s *snapshot) Raw(raw *sample.Raw) {
	if raw.Time < s.last {
		s.first = min(s.first, raw.Time)
		s.source.Raw(raw)
	}
	// The reader waits for the mutex meanwhile, so its work is done here.
	if clock.Monotonic()-s.polled >= int64(snapshotPoll) {
		s.session.pollThreads()
		for src := range s.session.all {
			if src != s.leader {
				s.session.use(src, func() { src.stream.Poll() })
			}
		}
		s.polled = clock.Monotonic()
	}
}
