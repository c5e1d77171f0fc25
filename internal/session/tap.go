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
	session *Session
	sub     *subscription
}

// Tap starts to count. Any one goroutine may use the result.
func (s *Session) Tap() *Tap {
	cpu, _ := event.Lookup("cpu")
	t := &Tap{s, newSubscription(cpu)}
	s.locked(func() { s.taps = append(s.taps, t.sub) })
	return t
}

// tapped says whether taps get the samples of the stream.
func (st *stream) tapped() bool { return st.role == capture.CPU && st.purpose != forHelp }

// Cut returns the profile of the time since the last call, or nil if CPU time was not sampled
// in it. Time that no sample covered comes in the profile that holds the end of an interval.
// After Stop it fails.
func (t *Tap) Cut() (p *model.Profile, err error) {
	s := t.session
	if err := s.enter(); err != nil {
		return nil, err
	}
	defer s.workers.Done()
	s.measure(func() {
		var batch *model.Batch
		if batch, err = s.name(t.cut()); err == nil && len(batch.Profiles) > 0 {
			p = batch.Profiles[0]
		}
	})
	return p, err
}

func (t *Tap) cut() (cuts []cut) {
	s := t.session
	var st *stream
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
		}
	})
	return cuts
}

// Close ends the counting.
func (t *Tap) Close() {
	s := t.session
	s.locked(func() { s.taps = slices.DeleteFunc(s.taps, func(sub *subscription) bool { return sub == t.sub }) })
}
