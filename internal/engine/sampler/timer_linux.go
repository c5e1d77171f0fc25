//go:build amd64 || arm64

package sampler

import (
	"errors"
	"math/rand/v2"
	"time"

	"github.com/selfperf/selfperf/internal/engine/probe/signal"
	"github.com/selfperf/selfperf/internal/platform/clock"
)

func (s *Stream) makeTimer(t *thread) (err error) {
	if err := errors.Join(s.cfg.Rights.Safe.TimerCreate, s.openBuffer()); err != nil {
		return err
	}
	t.timer, err = clock.NewThreadTimer(int(t.tid), signal.Number, uintptr(s.buffer.Cookie()))
	t.hasTimer = err == nil
	return err
}

func (s *Stream) startTimer(t *thread) error {
	if err := s.makeTimer(t); err != nil {
		return err
	}
	if len(t.events) > 0 { // it is to tell which ticks were in the kernel, so it takes all
		return t.timer.Set(1, time.Duration(s.env.tick/2))
	}
	// The credit's random start must span a stride. And the kernel notices a timer half
	// a tick late on average.
	t.credit += s.period*rand.Int64N(s.governor.slowdown) + s.env.tick/2
	return t.timer.Set(time.Duration(max(1, s.stride()-t.credit)), time.Duration(s.stride()))
}

func (s *Stream) stopTimer(t *thread) {
	if t.hasTimer {
		// The kernel drops the pending signal of a deleted timer. If that has absorbed
		// the runtime's, the runtime would wait for it, and never preempt the thread again.
		s.env.threads.AwaitSignal(t.tid, signal.Number)
		_ = t.timer.Delete()
		t.hasTimer = false
	}
}
