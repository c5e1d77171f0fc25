package session

import (
	"time"

	"github.com/selfperf/selfperf/internal/engine"
	"github.com/selfperf/selfperf/internal/engine/wall"
	"github.com/selfperf/selfperf/internal/model"
	"github.com/selfperf/selfperf/internal/platform/clock"
	"github.com/selfperf/selfperf/internal/request/capture"
)

// Watch is [capture.Store.Begin].
func (s *Session) Watch(w *capture.Watch, threshold time.Duration, r *capture.Request) {
	if s.watcher.Load() == nil {
		s.watcher.Store(&watcher{wall.Follow, s.collect, s.makeCaptures})
	}
	s.store.Begin(w, threshold, r)
}

// watcher leads to the code that follows, captures and explains requests. Only [Session.Watch]
// names that code, so the linker leaves it out of a program that watches none.
type watcher struct {
	follow       func(wall.Config) (engine.Stream, error)
	collect      func(now, passed int64) time.Duration
	makeCaptures func()
}

// noteSlow follows a poll of all streams. It hands the cutter the slow requests that had ended
// by the time passed, and returns how long the others can wait.
func (s *Session) noteSlow(now, passed int64) time.Duration {
	if w := s.watcher.Load(); w != nil {
		return w.collect(now, passed)
	}
	return time.Hour
}

func (s *Session) collect(now, passed int64) time.Duration {
	waiting, admitted := s.store.Collect(now, passed)
	if admitted {
		select {
		case s.admitted <- struct{}{}:
		default:
		}
	}
	if waiting {
		return wall.Lag
	}
	return time.Hour
}

// slowLag is how long after a request's end all is known of it.
const slowLag = int64(2 * wall.Lag)

// settle makes captures of the slow requests that were admitted. It runs without the mutex.
func (s *Session) settle() {
	if w := s.watcher.Load(); w != nil {
		s.contain("a slow request", w.makeCaptures)
	}
}

func (s *Session) makeCaptures() {
	s.flushRuntimeEngine()
	s.store.Settle(s.locked, s.symbolizer, func(c *capture.Capture) {
		if s.cfg.OnSlow != nil {
			s.cfg.OnSlow(c)
		}
	})
}

// flushRuntimeEngine gets the samples that the runtime's profiler would keep until the end of the
// interval. That restarts it, so there is a pause between two times.
func (s *Session) flushRuntimeEngine() {
	var st *stream
	s.locked(func() {
		st = s.find(func(st *stream) bool { return st.role == capture.CPU && st.blocks && st.source != nil })
	})
	if st == nil || !s.store.Unsettled() {
		return
	}
	select {
	case <-time.After(time.Duration(s.flushedAt.Load()-clock.Monotonic()) + time.Second):
	case <-s.stopping:
	}
	s.withRuntime(st.flush)
	s.flushedAt.Store(clock.Monotonic())
}

// publishSlow delivers the captures of an interval, each in a batch of its own.
func (s *Session) publishSlow() {
	var batches []*model.Batch
	for _, profiles := range s.store.Cut() {
		batches = append(batches, &model.Batch{Resource: s.cfg.Resource, Profiles: profiles})
	}
	if len(batches) > 0 {
		s.deliver(batches...)
	}
}

// SettledStore returns the store, once the slow requests that have only just ended are in it.
func (s *Session) SettledStore() *capture.Store {
	if s.store.Unsettled() && s.enter() == nil {
		defer s.workers.Done()
		for range 2 { // a mutex's holder is known at the second poll after the wait
			time.Sleep(wall.Lag)
			s.locked(func() { s.pollAll() })
		}
		s.settle()
	}
	return s.store
}

// routeGap says so if most requests have no route.
func (s *Session) routeGap() []Gap {
	if stats := s.store.Stats(); 2*stats.Unrouted <= stats.Requests {
		return nil
	}
	return []Gap{{Gap: engine.Gap{
		What: "the tag http.route", Why: "the middleware knows no route for most requests",
		Fix: "give it WithRoute for a router such as chi, gin, echo or gorilla/mux, or WithServeMux if the mux is behind another wrapper",
	}}}
}
