package session

import (
	"runtime"
	"time"

	"github.com/selfperf/selfperf/internal/platform/clock"
)

// read is the reader's work. It returns when it is next due.
func (s *Session) read() time.Duration {
	if s.behind {
		runtime.Gosched() // or else the scheduler would take the processor away while the mutex is held
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.stopped {
		return -1
	}
	wait := time.Second
	s.inReader = true
	s.contain("samples", func() { s.measure(func() { wait = s.pollAll() }) })
	s.inReader, s.behind = false, wait == 0
	return wait
}

// pollAll reads the samples that have arrived, and returns when that is next due.
func (s *Session) pollAll() time.Duration {
	if s.stopped {
		return 0
	}
	s.assignRoles()
	began, wait := clock.Monotonic(), s.pollThreads()
	for _, st := range s.streams {
		if !st.blocks {
			st.call(func() { wait = min(wait, st.source.Poll()) })
		}
	}
	return max(min(wait, s.noteSlow(began, began-slowLag)), 0)
}

// pollThreads comes before any samples are read, so that their threads and
// mappings are known.
func (s *Session) pollThreads() time.Duration {
	wait := time.Second
	s.contain("new threads", func() { wait = s.platform.poll() })
	return wait
}
