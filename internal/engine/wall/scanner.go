package wall

import (
	"time"

	"github.com/selfperf/selfperf/internal/engine"
	"github.com/selfperf/selfperf/internal/goruntime"
	"github.com/selfperf/selfperf/internal/platform/clock"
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

	parts parts
	due   []*slot // those of a part that this tick must attend to

	pass     pass
	prepared bool // the scan for the next flush is done
	summed   int  // how many parts have been handed over for it

	out    sample.Stack
	frames []sample.Frame // those of out

	last, now int64 // the times of the latest scan that is complete, and of this tick
	tick      int64 // the number of the latest scan
}

// pass is a scan that is under way. One of a million goroutines can take a second, so it is done
// in parts, between which the session serves its other streams and its callers.
type pass struct {
	active, moved     bool
	next              int // the first slot of the next part
	glancing, reading time.Duration
}

const turnLength = time.Millisecond

func newScanner(c Config, goroutines *goruntime.Goroutines) *scanner {
	s := &scanner{Config: c, goroutines: goroutines, reader: newReader(c, goroutines), pace: pace{period: c.Event.Interval()}}
	s.last = clock.Monotonic()
	s.rest.noticedAt = s.last
	s.pace.next = s.last + int64(c.Event.Interval())
	return s
}

// Poll implements [engine.Stream].
func (s *scanner) Poll() time.Duration {
	if s.notice(); s.resting() {
		return asleep
	}
	now := clock.Monotonic()
	switch {
	case s.pass.active && !s.InReader(): // a caller of Status has waited for a turn already
	case s.pass.active:
		s.goOn()
	case now >= s.pace.next && s.scanAndRest():
		return asleep
	}
	s.onCPU.resolve(now-int64(Lag), s.Sink)
	wait := time.Duration(s.pace.next - clock.Monotonic())
	if s.onCPU.waiting() {
		wait = min(wait, Lag)
	}
	if s.pass.active && s.parts.coming != nil {
		return turnLength
	}
	return max(wait, 0)
}

// scan is one tick of all goroutines, or what is left of one.
func (s *scanner) scan() {
	for more := true; more; more = s.pass.active {
		s.parts.hold(s.goroutines.Len(), true)
		s.goOn()
	}
}

// goOn works on the scan for a turn, and begins one if none is under way.
func (s *scanner) goOn() {
	p, began := &s.pass, clock.Monotonic()
	if !p.active {
		s.now, s.tick, *p = began, s.tick+1, pass{active: true}
		s.reader.threads.newTick()
	}
	n := s.goroutines.Len()
	for p.next < n {
		if clock.Monotonic()-began > int64(turnLength) || !s.parts.hold(n, false) {
			return
		}
		end := min(n, p.next-p.next%partLength+partLength)
		p.glancing += clock.CPUTimeOf(func() { s.glance(p.next, end) })
		if p.next = end; len(s.due) > 0 {
			p.reading += clock.CPUTimeOf(s.attendAll)
		}
	}
	if p.active = false; s.tick == 1 { // it has read every goroutine, which says nothing of later ones
		p.glancing, p.reading = 0, 0
	}
	waking := min(wakeCost, wakeCost*time.Duration(n)/manyGoroutines)
	s.pace.tick(s.now, time.Duration(s.now-s.last), waking+p.glancing, p.reading)
	s.last = s.now
	s.noteScan(p.moved)
}

// glance finds the goroutines of a part that need attention.
func (s *scanner) glance(from, to int) {
	s.due = s.due[:0]
	for i, part := from, s.parts.all[from/partLength]; i < to; i++ {
		sl := &part.slots[i%partLength]
		if sl.g == 0 {
			sl.g = s.goroutines.At(i)
		}
		if seen := s.goroutines.Glance(sl.g); seen != sl.seen || sl.recheck || s.tagsExpired(sl) ||
			(seen.Status == goruntime.Syscall && sl.visit.record != nil && sl.visit.call.ran()) {
			s.due = append(s.due, sl)
		}
	}
}

func (s *scanner) attendAll() {
	for _, sl := range s.due {
		s.attend(sl)
		if sl.g != s.goroutines.Self() && sl.g != s.rest.sentry.G() {
			s.pass.moved = true
		}
	}
}

func (s *scanner) tagsExpired(sl *slot) bool {
	return sl.span != 0 && !s.Store.Spans.Ran(sl.span, s.now) || sl.request != 0 && !s.Store.Requests.Ran(sl.request, s.now)
}

// Prepare implements [Stream].
func (s *scanner) Prepare() (more bool) {
	if s.goroutines.Len() <= 16*partLength {
		return false
	}
	if !s.prepared {
		s.wakeUp()
		s.goOn()
		s.prepared = !s.pass.active
		return true
	}
	end := min(len(s.parts.all), s.summed+16)
	s.handOverSums(s.parts.all[s.summed:end])
	s.summed = end
	return end < len(s.parts.all)
}

// Flush implements [engine.Stream].
func (s *scanner) Flush() {
	if s.wakeUp(); !s.prepared && (s.pass.active || clock.Monotonic()-s.last > int64(s.pace.period)/4) {
		s.scan()
	}
	s.onCPU.resolve(s.now, s.Sink)
	s.handOverSums(s.parts.all[s.summed:])
	s.prepared, s.summed = false, 0
	s.pace.flush()
}

// handOverSums hands over the goroutines that are in the same place as one sample.
func (s *scanner) handOverSums(parts []*part) {
	var touched []*record
	for _, part := range parts {
		for i := range part.slots {
			st := &part.visits[i]
			if st.record == nil || st.since >= s.last {
				continue
			}
			sum := &st.record.sum
			if sum.Count == 0 {
				touched = append(touched, st.record)
				*sum = sample.Meta{Time: s.last, Goroutine: part.slots[i].seen.ID, TID: st.call.tid}
			} else {
				sum.Goroutine, sum.TID = 0, 0
			}
			sum.Count += max(1, s.tick-st.tick)
			sum.Value += s.last - st.since
			st.since, st.tick = s.last, s.tick
		}
	}
	for _, r := range touched {
		s.emit(r, r.sum)
		r.sum = sample.Meta{}
	}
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
	s.parts, s.due, s.records, s.onCPU = parts{}, nil, records{}, onCPU{}
}
