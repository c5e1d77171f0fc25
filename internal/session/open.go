package session

import (
	"errors"

	"github.com/selfperf/selfperf/internal/engine"
	"github.com/selfperf/selfperf/internal/engine/budget"
	"github.com/selfperf/selfperf/internal/event"
)

// subscribeAll starts to count all events or none. Its caller holds no lock but control.
func (s *Session) subscribeAll(events []event.Event, why purpose) ([]*subscription, error) {
	var subs []*subscription
	for _, ev := range events {
		sub, err := s.subscribe(ev, why)
		if err != nil {
			s.unsubscribe(subs)
			return nil, err
		}
		subs = append(subs, sub)
	}
	return subs, nil
}

func (s *Session) subscribe(ev event.Event, why purpose) (sub *subscription, err error) {
	sub = newSubscription(ev)
	switch {
	case ev.Kind == event.Runtime:
		return sub, s.openRuntimeProfile(sub, why)
	case ev.Kind != event.Wall && s.cfg.Engine == engine.Runtime:
		return sub, s.openRuntimeEngine(sub, why, nil)
	}
	s.locked(func() {
		st := s.newStream(ev, why)
		if err = s.openPolled(st); err == nil {
			sub.join(st)
			s.list(st)
		}
	})
	if err != nil && !errors.Is(err, ErrStopped) && s.cfg.Engine == engine.Auto && ev.Kind == event.CPU && ev.User == ev.Kernel {
		err = s.openRuntimeEngine(sub, why, err)
	}
	return sub, err
}

// openPolled gives its source to a stream that the reader polls.
func (s *Session) openPolled(st *stream) (err error) {
	switch {
	case s.stopped:
		return ErrStopped
	case st.event.Kind == event.Wall:
		return s.openWall(st)
	case st.purpose == forRecorder:
		st.source, err = s.platform.openSampler(s, st, s.limits(st), s.cfg.Recorder.MaxBytes)
	default:
		st.source, err = s.platform.openSampler(s, st, s.limits(st), 0)
	}
	return err
}

// tickRate is a rate that ticks reach on every kernel.
const tickRate = 100

// limits keeps the rate and the engine that the user named, unless they set a budget too.
func (s *Session) limits(st *stream) budget.Limits {
	if st.purpose == forWindow || st.purpose == forRecorder {
		return budget.Limits{Share: s.cfg.Budget}
	}
	ev := st.event
	ticksWillDo := !ev.RateNamed || ev.Kind == event.CPU && ev.Interval().Seconds()*tickRate >= 1
	return budget.Limits{
		Share:          s.cfg.Budget,
		MayLower:       s.cfg.BudgetSet || !ev.RateNamed,
		MayCloseEvents: s.cfg.BudgetSet || s.cfg.Engine != engine.Perf && ticksWillDo,
	}
}
