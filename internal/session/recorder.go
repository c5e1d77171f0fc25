package session

import (
	"errors"
	"time"

	"github.com/selfperf/selfperf/internal/engine"
	"github.com/selfperf/selfperf/internal/event"
	"github.com/selfperf/selfperf/internal/model"
	"github.com/selfperf/selfperf/internal/sample"
)

// RecorderConfig describes a flight recorder.
type RecorderConfig struct {
	Event    event.Event // of CPU time
	Window   time.Duration
	MaxBytes int
}

func (st *stream) records() bool { return st.purpose == forRecorder }

func (s *Session) openRecorder() error {
	if s.cfg.Engine == engine.Runtime {
		return errors.New("the runtime engine cannot record")
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	st := s.newStream(s.cfg.Recorder.Event, forRecorder)
	if err := s.openPolled(st); err != nil {
		return err
	}
	s.list(st)
	return nil
}

// Snapshot returns what the flight recorder holds, while it goes on.
func (s *Session) Snapshot() (*model.Batch, error) {
	if err := s.enter(); err != nil {
		return nil, err
	}
	defer s.workers.Done()
	end := now()
	recorder, replay, err := s.holdRecording(end.monotonic)
	if err != nil {
		return nil, err
	}
	// The samples are unwound one at a time, so that the reader gets its turns.
	shot := &snapshot{stream: s.newStream(recorder.event, forWindow), first: end.monotonic, last: end.monotonic}
	shot.blocks = true
	sub := newSubscription(recorder.event)
	sub.join(shot.stream)
	if !s.contain("a snapshot", func() { replay(shot) }) {
		return nil, errRecorderFailed
	}
	// The window is as long as the memory has lasted.
	sub.stream, sub.since = recorder, moment{wall: end.wall.Add(time.Duration(shot.first - end.monotonic)), monotonic: shot.first}
	var c cut
	s.locked(func() { c = s.cut(sub, end) })
	return s.nameOnDemand([]cut{c})
}

var errRecorderFailed = errors.New("the flight recorder has failed; Status says why")

// holdRecording takes hold of the samples of the window that ends at the given time.
func (s *Session) holdRecording(end int64) (recorder *stream, replay func(engine.Sink), err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.stopped { // since the caller entered
		return nil, nil, ErrStopped
	}
	if s.cfg.Recorder != nil && s.paused.Load() {
		return nil, nil, ErrPaused
	}
	if recorder = s.find((*stream).records); recorder == nil {
		return nil, nil, ErrNoRecorder
	}
	s.pollThreads()
	recorder.call(func() {
		var kept keptSamples
		recorder.source.(engine.Recorder).Snapshot(end-int64(s.cfg.Recorder.Window), &kept)
		replay = kept.replay
	})
	if recorder.source == nil {
		return nil, nil, errRecorderFailed
	}
	return recorder, replay, nil
}

// keptSamples is a sink that copies the samples of a recorder.
type keptSamples struct {
	engine.Sink
	all []*sample.Raw
}

func (k *keptSamples) Raw(raw *sample.Raw) {
	k.all = append(k.all, new(sample.Raw))
	k.all[len(k.all)-1].CopyFrom(raw)
}

func (k *keptSamples) replay(sink engine.Sink) {
	for _, raw := range k.all {
		sink.Raw(raw)
	}
}

// snapshot is a sink that notes its first sample, and takes none from after the call.
type snapshot struct {
	*stream
	first, last int64
}

func (s *snapshot) Raw(raw *sample.Raw) {
	if raw.Time < s.last {
		s.first = min(s.first, raw.Time)
		s.stream.Raw(raw)
	}
}
