package session

import (
	"slices"

	"github.com/selfperf/selfperf/internal/event"
	"github.com/selfperf/selfperf/internal/model"
	"github.com/selfperf/selfperf/internal/request/capture"
)

// Tap counts the samples of the continuous CPU event a second time, for a reader that cuts
// them at its own pace. It follows that event from one stream to the next.
type Tap struct {
	session   *Session
	sub       *subscription
	intervals func(*model.Batch)
	last      *model.Profile // cut by Stop
}

// Tap starts to count, and hands the batch of each interval to a function that must not block.
// Any one goroutine may use the result.
func (s *Session) Tap(intervals func(*model.Batch)) *Tap {
	cpu, _ := event.Lookup("cpu")
	t := &Tap{session: s, sub: newSubscription(cpu), intervals: intervals}
	t.sub.tap = t
	t.sub.requests, _ = s.Requests()
	s.locked(func() {
		s.pollAll() // what has been sampled so far is not the tap's
		t.sub.stream, s.taps = s.find((*stream).tapped), append(s.taps, t.sub)
	})
	return t
}

// tapped says whether taps get the samples of the stream.
func (st *stream) tapped() bool { return st.role == capture.CPU && st.purpose != forHelp }

// Restarts reports whether a cut has to restart the runtime's CPU profiler, which is expensive.
func (t *Tap) Restarts() (restarts bool) {
	t.session.locked(func() {
		st := t.session.find((*stream).tapped)
		restarts = st != nil && st.blocks
	})
	return restarts
}

// Cut returns the profile of the time since the last call, or nil if CPU time was not sampled
// in it. Time that no sample covered comes in the profile that holds the end of an interval.
// Once Stop has returned, one more call gives the rest.
func (t *Tap) Cut() (p *model.Profile) {
	s := t.session
	if s.enter() != nil {
		s.locked(func() { p, t.last = t.last, nil })
		return p
	}
	defer s.workers.Done()
	return t.cut()
}

func (t *Tap) cut() *model.Profile {
	s := t.session
	var st *stream
	var cuts []cut
	s.locked(func() { st = s.find((*stream).tapped) })
	if st != nil && st.blocks {
		s.withRuntime(st.flush)
	}
	s.locked(func() {
		s.pollAll()
		if st != nil {
			t.sub.stream = st
		}
		if counted := t.sub.table.Stats(); t.sub.stream != nil && (st != nil || counted.Samples+counted.Lost > 0) {
			s.contain("a tapped profile", func() { cuts = append(cuts, s.cut(t.sub, now())) })
		} else {
			t.sub.since = now()
			t.sub.requests, _ = s.Requests()
		}
	})
	batch, err := s.name(cuts)
	if err != nil {
		s.faults.note(ourFault("a tapped profile", err.Error()))
	} else if len(batch.Profiles) > 0 {
		return batch.Profiles[0]
	}
	return nil
}

func (s *Session) listTaps() []*subscription {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.taps)
}

func (s *Session) tellTaps(batch *model.Batch) {
	for _, sub := range s.listTaps() {
		sub.tap.intervals(batch)
	}
}

// finishTaps makes their last cuts at Stop, while frames can still be named.
func (s *Session) finishTaps() {
	for _, sub := range s.listTaps() {
		last := sub.tap.cut()
		s.locked(func() { sub.tap.last = last })
	}
}

// Requests returns how many requests the program has served, and how many of them were slow.
func (s *Session) Requests() (all, slow int64) {
	stats := s.store.Stats()
	return stats.Requests, stats.Slow
}

// Work runs f on behalf of the profiler: its CPU time counts as our cost, and a panic in it
// becomes a gap.
func (s *Session) Work(what string, f func()) (ok bool) {
	return s.contain(what, func() { s.measure(f) })
}
