//go:build amd64 || arm64

package sampler

import (
	"errors"
	"math"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/selfperf/selfperf/internal/engine/probe/signal"
	"github.com/selfperf/selfperf/internal/event"
	"github.com/selfperf/selfperf/internal/platform/clock"
	"github.com/selfperf/selfperf/internal/platform/perf"
)

func (s *Stream) startEvents(t *thread, first int64) error {
	period := s.period
	if s.cfg.Event.Kind == event.CPU {
		if period = first; period < s.stride() {
			t.denseUntil, t.denseLeft = math.MaxInt64, denseSamples
		}
	}
	err := s.openEvents(t, period)
	for _, e := range t.events {
		if err == nil {
			err = e.Enable()
		}
	}
	if err != nil {
		s.closeEvents(t)
		return err
	}
	t.from = clock.Monotonic()
	if s.lendsEvents() {
		t.watched = s.env.threads.WatchThrough(t.tid, t.events[0], &s.layout) == nil
	} else {
		t.watched = s.env.threads.Watch(t.tid) == nil
	}
	t.usage.begin(s, t.tid)
	return nil
}

// openEvents leaves the events disabled. After an error the caller closes them.
func (s *Stream) openEvents(t *thread, period int64) error {
	if s.env.spareDescriptors() < len(s.attrs)+1 { // and one to watch the thread
		return errDescriptors
	}
	for _, attr := range s.attrs {
		if period != 0 {
			attr.Sample = uint64(period)
		}
		if err := s.openEvent(t, &attr); err != nil {
			return err
		}
	}
	return nil
}

func (s *Stream) openEvent(t *thread, attr *unix.PerfEventAttr) error {
	pages, least := s.ringSizes()
	if wakeWhenFilling(attr, pages); s.lendsEvents() {
		perf.AddSideband(attr)
	}
	e, err := perf.Open(attr, int(t.tid))
	if errors.Is(err, unix.EINVAL) && attr.Read_format&unix.PERF_FORMAT_LOST != 0 { // new in Linux 6.0
		attr.Read_format &^= unix.PERF_FORMAT_LOST
		e, err = perf.Open(attr, int(t.tid))
	}
	if err != nil {
		return err
	}
	if t.events = append(t.events, e); len(t.events) == 1 {
		s.perfed = append(s.perfed, t)
	}
	s.env.descriptors++

	switch {
	case s.hearsThrottling() && len(t.events) == 1:
		_ = s.mapRing(t, e, pages, least) // sampling does not depend on it
	case !s.rings:
	case len(t.events) > 1:
		err = e.SetOutput(t.events[0])
	default:
		err = s.mapRing(t, e, pages, least)
	}
	if filter := s.cfg.Event.Filter; err == nil && filter != "" {
		err = e.SetFilter(filter)
	}
	switch {
	case err != nil:
		return err
	case s.probe == signalProbe:
		return e.Signal(int(t.tid), signal.Number)
	case s.probe == bpfProbe && s.anchor == nil:
		return e.SetBPF(s.program.ProgramFD())
	}
	return nil
}

// mapRing takes a smaller ring if locked memory is short.
func (s *Stream) mapRing(t *thread, e *perf.Event, pages, least int) error {
	err := errLocked
	for ; pages >= least && err != nil; pages /= 2 {
		t.locked = (pages + 1) * os.Getpagesize()
		switch {
		case s.env.locked+t.locked > lockable(s.cfg.Rights):
		case s.cfg.RecorderBytes == 0:
			t.ring, err = e.Map(pages)
		case t.locked <= s.recorderRoom():
			t.past, err = e.MapBackward(pages)
		}
	}
	if err != nil {
		t.locked = 0
		return err
	}
	s.env.locked += t.locked
	if t.ring != nil && s.probe != signalProbe {
		return s.env.poller.Add(e.FD())
	}
	return nil
}

func (s *Stream) closeEvents(t *thread) {
	if len(t.events) == 0 {
		return
	}
	s.ledger.retire(s, t)
	if t.watched {
		s.env.threads.Unwatch(t.tid, t.events[0])
	}
	if t.ring != nil {
		_ = t.ring.Close()
	}
	if t.past != nil {
		_ = t.past.Close()
	}
	for _, e := range t.events {
		_ = e.Disable() // a child of fork may hold the descriptor for a while
		_ = e.Close()
	}
	s.env.descriptors -= len(t.events)
	s.env.locked -= t.locked
	t.from, t.dropsTold, t.drops = 0, 0, 0
	t.events, t.ring, t.past, t.locked, t.watched, t.denseUntil = nil, nil, nil, 0, false, 0
	s.perfed = slices.DeleteFunc(s.perfed, func(other *thread) bool { return other == t })
}
