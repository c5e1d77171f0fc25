package session

import (
	"fmt"
	"slices"

	"github.com/selfperf/selfperf/internal/engine"
	"github.com/selfperf/selfperf/internal/engine/goprof"
	"github.com/selfperf/selfperf/internal/event"
)

// withRuntime runs f, which may call streams that block.
func (s *Session) withRuntime(f func()) {
	s.runtimeMu.Lock()
	defer s.runtimeMu.Unlock()
	f()
}

// preload reads where heap and allocs start from, while the caller waits for the kernel to open the
// other events. The result waits for that, and must be called once the events are open.
func (s *Session) preload() (done func()) {
	if !slices.ContainsFunc(s.cfg.Events, func(ev event.Event) bool { return ev.Base == "heap" || ev.Base == "allocs" }) {
		return func() {}
	}
	s.runtimeMu.Lock()
	go func() {
		defer s.runtimeMu.Unlock()
		s.contain("the records of memory", s.runtime.Preload)
	}()
	return func() { s.withRuntime(s.runtime.Unload) }
}

// openRuntimeProfile subscribes to heap, mutex or one of their kin.
func (s *Session) openRuntimeProfile(sub *subscription, why purpose) error {
	s.runtimeMu.Lock()
	defer s.runtimeMu.Unlock()
	return s.openBlocking(sub, s.newStream(sub.event, why), func(sink engine.Sink) (engine.Stream, error) {
		return s.runtime.Open(sub.event.Base, sub.event.Period, sink)
	})
}

// openRuntimeEngine samples by runtime/pprof: because it was named, or else because
// of the error that the better engines gave. The runtime has one CPU profiler, so all
// subscriptions share one stream.
func (s *Session) openRuntimeEngine(sub *subscription, why purpose, because error) (err error) {
	if ev := sub.event; ev.Kind != event.CPU || ev.User != ev.Kernel {
		return fmt.Errorf("the runtime engine cannot sample %s: it has only the whole of CPU time; this event needs the perf or bpf engine", ev.Name)
	}
	s.runtimeMu.Lock()
	defer s.runtimeMu.Unlock()
	var st *stream
	s.locked(func() {
		err = s.platform.mayUseTimers()
		st = s.find(func(st *stream) bool { return st.blocks && st.event.Kind == event.CPU && st.source != nil })
	})
	if err != nil {
		return fmt.Errorf("no engine can sample %s: %w", sub.event.Name, err)
	}
	if st != nil {
		st.flush() // what it has so far is not the newcomer's
		s.locked(func() {
			sub.since = now()
			sub.join(st)
		})
		return nil
	}
	if st = s.newStream(sub.event, why); because != nil {
		st.gaps = []engine.Gap{{What: "the other engines", Why: because.Error()}}
	}
	return s.openBlocking(sub, st, goprof.OpenCPU)
}

func (s *Session) openBlocking(sub *subscription, st *stream, open func(engine.Sink) (engine.Stream, error)) (err error) {
	st.blocks = true
	sub.join(st)
	if st.source, err = open(st); err != nil {
		return err
	}
	st.call(st.noteInfo)
	s.locked(func() { s.list(st) })
	return nil
}
