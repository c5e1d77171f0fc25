package session

import (
	"context"
	"fmt"
	"time"

	"github.com/selfperf/selfperf/internal/event"
	"github.com/selfperf/selfperf/internal/model"
)

// mostWindowEvents bounds the events that are sampled on demand at one time.
const mostWindowEvents = 12

// Window samples events for a while, beside the continuous ones.
func (s *Session) Window(ctx context.Context, d time.Duration, events []event.Event) (*model.Batch, error) {
	if err := s.enter(); err != nil {
		return nil, err
	}
	defer s.workers.Done()
	defer s.onDemand.Add(-int32(len(events)))
	if s.onDemand.Add(int32(len(events))) > mostWindowEvents {
		return nil, fmt.Errorf("at most %d events can be sampled on demand at one time", mostWindowEvents)
	}
	s.checkRights() // they may have changed since Start
	subs, err := s.subscribeAll(events, forWindow)
	if err != nil {
		return nil, err
	}
	s.wake()

	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-ctx.Done():
		err = ctx.Err()
	case <-s.stopping:
		err = ErrStopped
	}
	cuts := s.unsubscribe(subs)
	s.wake() // to close a helper that the window needed
	if err != nil {
		return nil, err
	}
	return s.nameOnDemand(cuts)
}

// Read returns the present state of events that are levels, such as heap and goroutine,
// whether or not they are among the continuous ones.
func (s *Session) Read(events []event.Event) (*model.Batch, error) {
	if err := s.enter(); err != nil {
		return nil, err
	}
	defer s.workers.Done()
	subs, err := s.subscribeAll(events, forWindow)
	if err != nil {
		return nil, err
	}
	return s.name(s.unsubscribe(subs))
}
