package session

import (
	"time"

	"github.com/selfperf/selfperf/internal/event"
	"github.com/selfperf/selfperf/internal/platform/clock"
)

// read is the reader's work. It returns when it is next due.
func (s *Session) read() time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.stopped {
		return -1
	}
	wait := time.Second
	s.contain("samples", func() { s.measure(func() { wait = s.pollAll() }) })
	return wait
}

func (s *Session) pollAll() time.Duration {
	s.tendHelpers()
	began, wait := clock.Monotonic(), s.pollThreads()
	for src := range s.all {
		s.use(src, func() { wait = min(wait, src.stream.Poll()) })
	}
	return max(min(wait, s.noteSlow(began)), 0)
}

// pollThreads comes before any samples are read, so that their threads and
// mappings are known.
func (s *Session) pollThreads() time.Duration {
	wait := time.Second
	s.contain("new threads", func() { wait = s.platform.poll() })
	return wait
}

// all yields every source that has a stream of its own. Those of wall time come
// last, since they use the samples of others.
func (s *Session) all(yield func(*source) bool) {
	for _, ofWall := range [...]bool{false, true} {
		for _, list := range [...][]*source{s.sources, s.windows, {s.recorder, s.helpers.cpu, s.helpers.watched}} {
			for _, src := range list {
				if src != nil && src.stream != nil && (src.event.Kind == event.Wall) == ofWall && !yield(src) {
					return
				}
			}
		}
	}
}
