package session

import (
	"testing"
	"time"

	"github.com/selfperf/selfperf/internal/engine"
	"github.com/selfperf/selfperf/internal/event"
	"github.com/selfperf/selfperf/internal/platform/clock"
	"github.com/selfperf/selfperf/internal/sample"
)

// fakeRecorder has five samples, and calls between before it hands over each.
type fakeRecorder struct {
	fakeStream
	between func()
}

func (r *fakeRecorder) Snapshot(_ int64, sink engine.Sink) {
	for range 5 {
		sink.Raw(&sample.Raw{Meta: sample.Meta{Time: clock.Monotonic() - int64(time.Minute), Count: 1, Value: 1}})
	}
}

func TestSnapshotKeepsTheOtherStreamsRead(t *testing.T) {
	s := open(t, engine.Runtime, "")
	continuous := new(fakeStream)
	s.addFake(event.Event{}, forWindow, continuous)
	s.cfg.Recorder = &RecorderConfig{Window: time.Hour}
	s.addFake(event.Event{}, forRecorder, &fakeRecorder{between: func() { s.read() }})

	batch, err := s.Snapshot()
	if err != nil {
		t.Fatal(err)
	}
	if got := batch.Profiles[0].Samples[0].Count; got != 5 {
		t.Errorf("the snapshot has %d samples, want 5", got)
	}
}
