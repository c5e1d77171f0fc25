package wall

import (
	"github.com/selfperf/selfperf/internal/goruntime"
	"github.com/selfperf/selfperf/internal/request/labels"
	"github.com/selfperf/selfperf/internal/request/trail"
	"github.com/selfperf/selfperf/internal/sample"
)

// visit is the time that a goroutine has spent in one place, and has not been handed over.
type visit struct {
	record      *record
	since, tick int64 // the time and the scan up to which it was handed over
	unread      bool  // record has no stack, and one can be had
	call        call
}

// attend accounts for one goroutine's time since the last scan.
func (s *scanner) attend(sl *slot) {
	g := sl.g
	if seen := s.goroutines.Glance(g); sl.visit.record == nil || seen != sl.seen || s.tagsExpired(sl) {
		s.leave(sl)
		s.arrive(g, sl, seen)
	} else if sl.visit.unread {
		s.readStack(g, sl) // it is still where it was, so its stack is that of the whole visit
	}
	if v := sl.visit; v.record != nil {
		if sl.seen.Status == goruntime.Syscall && !v.unread {
			s.followCall(g, sl)
		}
		sl.recheck = v.unread || v.call.unsettled
	}
}

// leave ends a goroutine's visit with the look before this one.
func (s *scanner) leave(sl *slot) {
	if sl.visit.record != nil {
		s.handOver(sl, s.last, s.tick-1)
		s.records.release(sl.visit.record)
	}
	*sl, *sl.visit = slot{g: sl.g, seen: sl.seen, visit: sl.visit}, visit{}
}

// arrive reads a goroutine that is in a new place, and begins its visit unless it
// runs or does not count.
func (s *scanner) arrive(g uint64, sl *slot, seen goruntime.Glance) {
	sl.seen = seen
	if seen.Status == goruntime.Dead || g == s.goroutines.Self() {
		return
	}
	tid, state := s.reader.state(g, seen)
	if s.reader.leftOut(g, state) {
		return
	}
	meta := sample.Meta{Time: s.now, Count: 1, Value: s.now - s.last, Goroutine: seen.ID, TID: tid}
	meta.Tags, meta.Untagged = s.reader.tags(g)
	if state == trail.Running || (state == trail.Runnable && s.onCPU.displaced(seen.ID, s.reader.ownThread(), s.now)) {
		s.onCPU.await(meta, trail.Running, nil)
		sl.recheck = true // a running goroutine can change its tags without moving
		return
	}
	marks := labels.Read(meta.Tags)
	if sl.request = marks.Expiring(&s.Store.Requests, s.now); s.Store.Spans.Ran(marks.Span, s.now) {
		sl.span = marks.Span
	}
	*sl.visit = visit{
		record: s.records.hold(s.reader.noStack, meta.Tags, state, meta.Untagged),
		since:  s.last, tick: s.tick - 1, unread: true, call: call{tid: tid},
	}
	s.readStack(g, sl)
}

// readStack gives a visit its stack, unless the goroutine moves meanwhile.
func (s *scanner) readStack(g uint64, sl *slot) {
	if frames, ok := s.reader.stack(g, sl.seen); ok {
		sl.visit.record, sl.visit.unread = s.records.reframe(sl.visit.record, frames), false
	}
}

// handOver gives the sink the time of a visit up to the given tick.
func (s *scanner) handOver(sl *slot, until, tick int64) {
	st := sl.visit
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
