package session

import (
	"log/slog"
	"testing"
	"time"

	"github.com/selfperf/selfperf/internal/engine"
	"github.com/selfperf/selfperf/internal/event"
	"github.com/selfperf/selfperf/internal/platform/clock"
	"github.com/selfperf/selfperf/internal/sample"
)

// slowRecorder counts its polls, and takes its time over a snapshot of five samples.
type slowRecorder struct{ polls int }

func (r *slowRecorder) Poll() time.Duration { r.polls++; return time.Hour }
func (*slowRecorder) Flush()                {}
func (*slowRecorder) Close()                {}
func (*slowRecorder) Info() engine.Info     { return engine.Info{Period: 1} }

func (*slowRecorder) Snapshot(_ int64, sink engine.Sink) {
	for range 5 {
		time.Sleep(2 * snapshotPoll)
		sink.Raw(&sample.Raw{Meta: sample.Meta{Time: clock.Monotonic(), Count: 1, Value: 1}})
	}
}

// No reader runs here, as none can while a snapshot has the mutex.
func TestSnapshotKeepsTheOtherStreamsRead(t *testing.T) {
	s, err := Open(Config{Engine: engine.Runtime, Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		t.Fatal(err)
	}
	defer s.free()
	continuous, recorder := new(slowRecorder), new(slowRecorder)
	s.cfg.Recorder = &RecorderConfig{Window: time.Hour}
	s.sources, s.recorder = []*source{s.newSource(event.Event{})}, s.newSource(event.Event{})
	s.sources[0].stream, s.recorder.stream = continuous, recorder

	if _, err := s.Snapshot(); err != nil {
		t.Fatal(err)
	}
	if continuous.polls != 5 || recorder.polls != 0 {
		t.Errorf("the continuous stream was polled %d times and the recorder %d, want 5 and 0", continuous.polls, recorder.polls)
	}
}
