package session

import (
	"slices"
	"strings"

	"github.com/selfperf/selfperf/internal/engine"
	"github.com/selfperf/selfperf/internal/event"
	"github.com/selfperf/selfperf/internal/request/capture"
	"github.com/selfperf/selfperf/internal/sample"
	"github.com/selfperf/selfperf/internal/stitch"
)

// purpose says why a stream was opened.
type purpose uint8

const (
	forProfiles purpose = iota // a continuous event
	forWindow                  // an event on demand
	forRecorder                // the flight recorder
	forHelp                    // what wall time or slow requests need, and the events lack
)

// stream is one event being sampled, and the [engine.Sink] that hands its samples to the
// subscribers. The session's mutex covers its fields.
type stream struct {
	session *Session
	event   event.Event
	purpose purpose
	// blocks marks a stream of the runtime's, whose calls can take long. They are made under
	// runtimeMu instead of the session's mutex, which is then taken for each sample.
	blocks bool

	source      engine.Stream // nil once closed
	info        engine.Info   // as of then, or of the last call that blocked
	gaps        []engine.Gap  // of the choice of engine
	ended       moment        // when it was closed
	role        capture.Source
	subscribers []*subscription
	taken, lost int64 // samples

	stitcher *stitch.Stitcher
	stack    sample.Stack
}

//go:noinline
func (s *Session) newStream(ev event.Event, why purpose) *stream {
	st := &stream{session: s, event: ev, purpose: why, role: capture.Other}
	if ev.Kind == event.Runtime && strings.HasPrefix(ev.Base, "goroutine") {
		st.role = capture.Goroutines
	}
	return st
}

// Raw implements [engine.Sink].
func (st *stream) Raw(raw *sample.Raw) {
	if st.blocks {
		st.session.mu.Lock()
		defer st.session.mu.Unlock()
	}
	if st.stitcher == nil {
		st.stitcher = stitch.New(stitch.Arch(), stitch.Process{Maps: st.session.maps}, st.event.CallGraph, st.event.MaxStack)
	}
	st.stitcher.Stitch(raw, &st.stack)
	st.pass(&st.stack)
}

// Stack implements [engine.Sink].
func (st *stream) Stack(stack *sample.Stack) {
	if st.blocks {
		st.session.mu.Lock()
		defer st.session.mu.Unlock()
	}
	st.pass(stack)
}

func (st *stream) pass(stack *sample.Stack) {
	if st.role == capture.CPU {
		st.session.observe(stack)
	}
	st.session.store.Pass(st.role, stack)
	st.taken += stack.Count
	for sub := range st.allSubscribers {
		sub.add(stack)
	}
}

// Lost implements [engine.Sink].
func (st *stream) Lost(count, value int64) {
	if st.blocks {
		st.session.mu.Lock()
		defer st.session.mu.Unlock()
	}
	st.lost += count
	for sub := range st.allSubscribers {
		sub.table.Lost(count, value)
	}
}

// allSubscribers also yields the taps, if this is the stream that they follow.
func (st *stream) allSubscribers(yield func(*subscription) bool) {
	for _, sub := range st.subscribers {
		if !yield(sub) {
			return
		}
	}
	if st.tapped() {
		for _, sub := range st.session.taps {
			if !yield(sub) {
				return
			}
		}
	}
}

// find returns the first stream that passes a test, or nil.
func (s *Session) find(test func(*stream) bool) *stream {
	if at := slices.IndexFunc(s.streams, test); at >= 0 {
		return s.streams[at]
	}
	return nil
}

// list adds a stream to those of the session.
func (s *Session) list(st *stream) {
	at := slices.IndexFunc(s.streams, func(other *stream) bool { return other.event.Kind == event.Wall })
	if at < 0 || st.event.Kind == event.Wall {
		at = len(s.streams)
	}
	s.streams = slices.Insert(s.streams, at, st)
}

func (s *Session) unlist(st *stream) {
	s.streams = slices.DeleteFunc(s.streams, func(other *stream) bool { return other == st })
}

// The methods below call the engine. Their caller holds runtimeMu if the stream blocks,
// and otherwise the session's mutex.

// update changes the fields of a stream between two calls of its engine.
func (st *stream) update(f func()) {
	if st.blocks {
		st.session.locked(f)
	} else {
		f()
	}
}

// call runs f unless the stream is closed. If f panics, the stream is closed, and the
// program goes on.
func (st *stream) call(f func()) {
	if st.source != nil && !st.session.contain("samples of "+st.event.Name, f) {
		st.close()
	}
}

func (st *stream) flush() {
	st.call(func() {
		st.source.Flush()
		st.noteInfo()
	})
}

func (st *stream) noteInfo() {
	info := st.source.Info()
	st.update(func() { st.info = info })
}

func (st *stream) close() {
	source := st.source
	if source == nil {
		return
	}
	st.session.contain("samples of "+st.event.Name, func() {
		defer source.Close()
		if !st.blocks && (st.event.Kind == event.CPU || st.event.Kind == event.Hardware) {
			source.Poll() // the last records may tell of throttling
		}
		st.noteInfo()
	})
	st.update(func() {
		st.source, st.ended = nil, now()
		st.session.cost.Add(int64(st.info.Cost))
	})
}

// closePolled closes all streams that do not block.
func (s *Session) closePolled() {
	s.pollThreads()
	for _, st := range s.streams {
		if !st.blocks {
			st.close()
		}
	}
}
