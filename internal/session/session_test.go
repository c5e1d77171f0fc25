package session

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/selfperf/selfperf/internal/engine"
	"github.com/selfperf/selfperf/internal/event"
	"github.com/selfperf/selfperf/internal/model"
	"github.com/selfperf/selfperf/internal/request/capture"
	"github.com/selfperf/selfperf/internal/sample"
)

func parse(t *testing.T, list string) []event.Event {
	t.Helper()
	if list == "" {
		return nil
	}
	events, err := event.Parse(list)
	if err != nil {
		t.Fatal(err)
	}
	return events
}

// open returns a session whose reader and cutter do not run.
func open(t *testing.T, engineName, events string) *Session {
	t.Helper()
	s, err := Open(Config{Events: parse(t, events), Engine: engineName, Interval: time.Hour, Logger: slog.New(slog.DiscardHandler), Budget: 1})
	if err != nil {
		t.Fatal(err)
	}
	s.deliver = func(...*model.Batch) {}
	t.Cleanup(func() { s.Stop(context.Background()) })
	return s
}

// fakeStream counts its polls.
type fakeStream struct {
	polls int
	info  engine.Info
	flush func()
}

func (f *fakeStream) Poll() time.Duration { f.polls++; return time.Hour }
func (*fakeStream) Close()                {}
func (f *fakeStream) Info() engine.Info   { return f.info }

func (f *fakeStream) Flush() {
	if f.flush != nil {
		f.flush()
	}
}

func (s *Session) addFake(ev event.Event, why purpose, source engine.Stream) *stream {
	st := s.newStream(ev, why)
	st.source = source
	s.list(st)
	if why == forProfiles {
		sub := newSubscription(ev)
		sub.join(st)
		s.continuous = append(s.continuous, sub)
	}
	return st
}

func TestTheRuntimeEngineServesManyAtOnce(t *testing.T) {
	for _, continuous := range []string{"", "cpu,task-clock"} {
		t.Run(continuous, func(t *testing.T) {
			s := open(t, engine.Runtime, continuous)
			var windows sync.WaitGroup
			for range 3 {
				windows.Go(func() {
					if batch, err := s.Window(t.Context(), 50*time.Millisecond, parse(t, "cpu,cpu-clock")); err != nil || len(batch.Profiles) != 2 {
						t.Errorf("a window gave %v, %v", batch, err)
					}
				})
			}
			windows.Wait()
			if want := min(len(continuous), 1); len(s.streams) != want {
				t.Errorf("%d streams are left, want %d", len(s.streams), want)
			}
		})
	}
}

func TestReportHasTheHelpersWithTheirGapsAndCost(t *testing.T) {
	s := open(t, engine.Runtime, "")
	w := new(capture.Watch)
	s.Watch(w, time.Hour, &capture.Request{})
	s.store.List(w, false)
	gap := engine.Gap{What: "a part", Why: "of the test"}
	s.addFake(parse(t, "wall")[0], forHelp, &fakeStream{info: engine.Info{Gaps: []engine.Gap{gap}, Cost: time.Hour}}).role = capture.Wall
	r := s.Report()
	if len(r.Helpers) != 1 || r.Cost < time.Hour || !slices.ContainsFunc(r.Gaps, func(g Gap) bool { return g.Gap == gap }) {
		t.Errorf("the report is %+v", r)
	}
	s.locked(s.closePolled)
	if cost := s.Report().Cost; cost < time.Hour || cost >= 2*time.Hour {
		t.Errorf("once the helper is closed, the cost is %v", cost)
	}
}

func TestTheReaderRunsWhileARuntimeProfileIsFlushed(t *testing.T) {
	s := open(t, engine.Runtime, "")
	polled := new(fakeStream)
	s.addFake(event.Event{Name: "polled"}, forProfiles, polled)
	polls := 0
	s.addFake(parse(t, "heap")[0], forProfiles, &fakeStream{flush: func() {
		before := polled.polls
		s.read()
		s.Report()
		polls = polled.polls - before
	}}).blocks = true
	if s.cutInterval(time.Second); polls != 2 {
		t.Errorf("the other stream was polled %d times meanwhile, want 2", polls)
	}
}

func TestATapCountsBesideTheInterval(t *testing.T) {
	s := open(t, engine.Runtime, "")
	tap := s.Tap(func(*model.Batch) {})
	if p := tap.Cut(); p != nil {
		t.Errorf("without a CPU event, the tap has %v", p)
	}
	st := s.addFake(parse(t, "cpu")[0], forProfiles, new(fakeStream))
	s.assignRoles()
	for want := int64(1); want <= 3; want++ {
		st.Stack(&sample.Stack{Meta: sample.Meta{Count: 1, Value: want}})
		if p := tap.Cut(); len(p.Samples) != 1 || p.Samples[0].Value != want {
			t.Errorf("the tap has %v, want %d", p, want)
		}
	}
	if batch, _ := s.name(s.takeCuts(s.continuous)); batch.Profiles[0].Samples[0].Value != 6 {
		t.Errorf("the interval has %v, want 6", batch.Profiles[0].Samples)
	}
}
