package wall

import (
	"time"

	"github.com/selfperf/selfperf/internal/engine"
	"github.com/selfperf/selfperf/internal/goruntime"
	"github.com/selfperf/selfperf/internal/platform/clock"
	"github.com/selfperf/selfperf/internal/request/labels"
	"github.com/selfperf/selfperf/internal/sample"
)

// engineName is what the stream that reads the runtime's list calls itself.
const engineName = "goroutines"

// scanner is the stream that reads the runtime's list of goroutines.
type scanner struct {
	Config
	goroutines *goruntime.Goroutines
	reader     *reader
	records    records
	onCPU      onCPU
	pace       pace
	rest       rest

	list  []uint64 // the address of each g
	slots []slot   // what is known of each
	due   []int32  // those that this tick must attend to

	out    sample.Stack
	frames []sample.Frame // those of out

	last, now int64 // the times of the latest scan that is complete, and of this tick
	tick      int64 // the number of the latest scan
}

// slot is what the last tick saw of one g. It is small, since each tick reads all.
type slot struct {
	seen goruntime.Glance
	// Of a span and a request that were running, whose end changes the tags.
	span, request labels.Ticket
	visit         *visit // nil if its time is not counted
	// recheck says that it needs attention even if it has not moved.
	recheck bool
}

func newScanner(c Config, goroutines *goruntime.Goroutines) *scanner {
	s := &scanner{Config: c, goroutines: goroutines, reader: newReader(c, goroutines), pace: pace{period: c.Event.Interval()}}
	s.last = clock.Monotonic()
	s.pace.next = s.last + int64(c.Event.Interval())
	return s
}

// Poll implements [engine.Stream].
func (s *scanner) Poll() time.Duration {
	if s.resting() {
		return asleep
	}
	now := clock.Monotonic()
	if now >= s.pace.next && s.scanAndRest() {
		return asleep
	}
	s.onCPU.resolve(now-int64(Lag), s.Sink)
	wait := time.Duration(s.pace.next - clock.Monotonic())
	if s.onCPU.waiting() {
		wait = min(wait, Lag)
	}
	return max(wait, 0)
}

// scan is one tick of all goroutines.
func (s *scanner) scan() {
	s.now = clock.Monotonic()
	s.tick++
	glancing := clock.CPUTimeOf(s.glance)
	reading := clock.CPUTimeOf(func() {
		s.reader.threads.newTick()
		for _, i := range s.due {
			s.attend(i)
		}
	})
	if s.tick == 1 { // it has read every goroutine, which says nothing of later ones
		glancing, reading = 0, 0
	}
	waking := min(wakeCost, wakeCost*time.Duration(len(s.list))/manyGoroutines)
	s.pace.tick(s.now, time.Duration(s.now-s.last), waking+glancing, reading)
	s.last = s.now
	s.noteQuiet()
}

// glance finds the goroutines that need attention.
func (s *scanner) glance() {
	for n := s.goroutines.Len(); len(s.list) < n; {
		s.list = append(s.list, s.goroutines.At(len(s.list)))
	}
	s.slots = append(s.slots, make([]slot, len(s.list)-len(s.slots))...)
	s.due = s.due[:0]
	for i, g := range s.list {
		sl := &s.slots[i]
		if seen := s.goroutines.Glance(g); seen != sl.seen || sl.recheck || s.tagsExpired(sl) ||
			(seen.Status == goruntime.Syscall && sl.visit != nil && sl.visit.call.ran()) {
			s.due = append(s.due, int32(i))
		}
	}
}

func (s *scanner) tagsExpired(sl *slot) bool {
	return sl.span != 0 && !s.Store.Spans.Ran(sl.span, s.now) || sl.request != 0 && !s.Store.Requests.Ran(sl.request, s.now)
}

// Flush implements [engine.Stream]. Goroutines that are in the same place are
// handed over as one sample.
func (s *scanner) Flush() {
	if s.wakeUp(); clock.Monotonic()-s.last > int64(s.pace.period)/4 {
		s.scan()
	}
	s.onCPU.resolve(s.now, s.Sink)
	var touched []*record
	for i := range s.slots {
		st := s.slots[i].visit
		if st == nil || st.since >= s.last {
			continue
		}
		sum := &st.record.sum
		if sum.Count == 0 {
			touched = append(touched, st.record)
			*sum = sample.Meta{Time: s.last, Goroutine: s.slots[i].seen.ID, TID: st.call.tid}
		} else {
			sum.Goroutine, sum.TID = 0, 0
		}
		sum.Count += max(1, s.tick-st.tick)
		sum.Value += s.last - st.since
		st.since, st.tick = s.last, s.tick
	}
	for _, r := range touched {
		s.emit(r, r.sum)
		r.sum = sample.Meta{}
	}
	s.pace.flush()
}

// Observe implements [Stream].
func (s *scanner) Observe(cpu *sample.Stack) { s.onCPU.observe(cpu) }

// Info implements [engine.Stream].
func (s *scanner) Info() engine.Info {
	info := s.pace.info(engineName)
	s.reader.threads.describe(&info)
	return info
}

// Close implements [engine.Stream].
func (s *scanner) Close() {
	defer s.free() // a stream is also closed after a panic, which Flush may repeat
	s.Flush()
}

func (s *scanner) free() {
	if s.rest.sentry != nil {
		s.rest.sentry.Close()
	}
	s.reader.threads.symbols.close()
	s.list, s.slots, s.records, s.onCPU = nil, nil, records{}, onCPU{}
}
