package wall

import (
	"time"

	"github.com/selfperf/selfperf/internal/goruntime"
	"github.com/selfperf/selfperf/internal/request/capture"
	"github.com/selfperf/selfperf/internal/request/labels"
	"github.com/selfperf/selfperf/internal/sample"
)

// stay is the time that a goroutine has spent in one place, and has not been handed over.
type stay struct {
	record      *record
	since, tick int64 // the time and the scan up to which it was handed over
	request     labels.Ticket
	unread      bool // record has no stack, and one can be had
	call        call
}

// attend accounts for one goroutine's time since it was last looked at. If its
// request is watched, it returns the age of that.
func (s *scanner) attend(index int32) (age time.Duration, watched bool) {
	g, sl := s.list[index], &s.slots[index]
	s.before, sl.looked = max(s.last, sl.looked), s.now
	var interest capture.Interest
	if seen := s.goroutines.Glance(g); sl.stay == nil || seen != sl.seen || s.spanEnded(sl) {
		s.leave(sl)
		interest, age = s.arrive(g, sl, seen)
	} else {
		interest, age = s.Store.Interest(sl.stay.request, s.now)
		if s.WatchedOnly && interest == capture.None {
			s.leave(sl)
		} else if sl.stay.unread {
			s.readStack(g, sl) // it is still where it was, so its stack is that of the whole stay
		}
	}
	watched = interest != capture.None
	if st := sl.stay; st != nil {
		if sl.seen.Status == goruntime.Syscall && !st.unread {
			s.followCall(g, sl)
		}
		if watched && !st.unread {
			s.handOver(sl, s.now, s.tick)
		}
		sl.restless = watched || st.unread || st.call.unsettled
	}
	return age, watched
}

// leave ends a goroutine's stay with the look before this one.
func (s *scanner) leave(sl *slot) {
	if sl.stay != nil {
		s.handOver(sl, s.before, s.tick-1)
		s.records.release(sl.stay.record)
	}
	*sl = slot{seen: sl.seen, looked: sl.looked}
}

// arrive reads a goroutine that is in a new place, and begins its stay unless it
// runs or does not count. It returns what the store says of its request.
func (s *scanner) arrive(g uint64, sl *slot, seen goruntime.Glance) (interest capture.Interest, age time.Duration) {
	sl.seen = seen
	if seen.Status == goruntime.Dead || g == s.goroutines.Self() {
		return capture.None, 0
	}
	tid, state := s.reader.state(g, seen)
	if s.reader.idleInRuntime(g, state) {
		return capture.None, 0
	}
	// A running goroutine can change its tags without moving.
	sl.restless = seen.Status == goruntime.Running
	meta := sample.Meta{Time: s.now, Count: 1, Value: s.now - s.before, Goroutine: seen.ID, TID: tid}
	meta.Tags, meta.Untagged = s.reader.tags(g)
	span, request, _ := labels.Tickets(meta.Tags)
	if interest, age = s.Store.Interest(request, s.now); s.WatchedOnly && interest == capture.None {
		return capture.None, 0
	}
	if state == stateRunning || (state == stateRunnable && s.onCPU.displaced(seen.ID, s.reader.ownThread(), s.now)) {
		s.onCPU.await(meta, stateRunning, nil)
		sl.restless = true
		return interest, age
	}
	if s.Store.Spans.Ran(span, s.now) {
		sl.span = span
	}
	sl.stay = &stay{
		record: s.records.hold(s.reader.noStack, meta.Tags, state, meta.Untagged),
		since:  s.before, tick: s.tick - 1, request: request, unread: true, call: call{tid: tid},
	}
	// Most requests are fast, and their stacks would be thrown away.
	if !s.WatchedOnly || interest == capture.Suspect {
		s.readStack(g, sl)
	}
	return interest, age
}

// readStack gives a stay its stack, unless the goroutine moves meanwhile.
func (s *scanner) readStack(g uint64, sl *slot) {
	if frames, ok := s.reader.stack(g, sl.seen); ok {
		sl.stay.record, sl.stay.unread = s.records.reframe(sl.stay.record, frames), false
	}
}

// handOver gives the sink the time of a stay up to the given tick.
func (s *scanner) handOver(sl *slot, until, tick int64) {
	st := sl.stay
	if until > st.since {
		s.emit(st.record, sample.Meta{
			Time: until, Count: max(1, tick-st.tick), Value: until - st.since, Goroutine: sl.seen.ID, TID: st.call.tid,
		})
		st.since, st.tick = until, max(tick, st.tick)
	}
}

func (s *scanner) emit(r *record, meta sample.Meta) {
	meta.Tags, meta.Untagged = r.tags, r.untagged
	s.frames = appendMarked(s.frames[:0], r.frames, r.state)
	s.out = sample.Stack{Meta: meta, Frames: s.frames}
	s.Sink.Stack(&s.out)
}
