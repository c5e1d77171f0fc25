package wall

import (
	"time"

	"github.com/selfperf/selfperf/internal/goruntime"
	"github.com/selfperf/selfperf/internal/platform/clock"
)

// rest leaves the ticks of an idle program to a sentry. Waking the reader wakes the runtime's
// scheduler and its monitor too, which costs many times as much as the look itself.
type rest struct {
	sentry  *goruntime.Lookout // started when first needed
	active  bool
	quiet   int   // scans in a row in which nothing moved
	rounds  int64 // of the sentry's, that have been counted
	scratch [2]int64

	noticedAt int64
	moves     int // scans since then in which something moved
}

const (
	quietScans = 3                // after so many the reader rests
	maxAtRest  = 128 * partLength // its last scan is done in one piece
	idleSpan   = 2 * time.Second
)

// scanAndRest begins a scan, and reports whether the sentry has taken over.
func (s *scanner) scanAndRest() bool {
	r := &s.rest
	if r.quiet < quietScans || s.WakeFD == 0 || !s.InReader() || !goruntime.HasLookout() || s.goroutines.Len() > maxAtRest {
		s.goOn()
		return false
	}
	if r.sentry == nil {
		r.sentry = s.goroutines.NewSentry(s.WakeFD)
	}
	// Whatever moves after this shows either in the scan or to the sentry.
	fingerprint := r.sentry.Fingerprint(s.goroutines.Self(), &r.scratch)
	s.scan()
	if r.active = r.quiet > 0 && !s.onCPU.waiting(); r.active {
		r.sentry.Guard(fingerprint, s.goroutines.Self(), s.pace.current())
	}
	return r.active
}

func (s *scanner) noteScan(moved bool) {
	if s.rest.quiet++; moved {
		s.rest.quiet = 0
		s.rest.moves++
	}
}

// notice slows the ticks of a program in which hardly anything has moved lately. It decides seldom,
// since a rate that followed each move would make short bursts look longer.
func (s *scanner) notice() {
	r, now := &s.rest, clock.Monotonic()
	elapsed := time.Duration(now - r.noticedAt)
	if elapsed < idleSpan {
		return
	}
	idle := !s.Event.RateNamed && time.Duration(r.moves)*s.pace.current() < elapsed/8
	if r.noticedAt, r.moves = now, 0; idle != s.pace.idle {
		s.pace.idle = idle
		s.wakeUp()
	}
}

// resting reports whether the sentry still sees no change.
func (s *scanner) resting() bool {
	if s.rest.active {
		if _, _, moved := s.rest.sentry.Report(); moved || !s.InReader() {
			s.wakeUp()
		}
	}
	return s.rest.active
}

// wakeUp counts the sentry's rounds as scans that found nothing, and takes over again.
func (s *scanner) wakeUp() {
	r := &s.rest
	if !r.active {
		return
	}
	r.sentry.Schedule(0, 0)
	if rounds, quiet, _ := r.sentry.Report(); quiet > s.last {
		s.pace.open.ticks, s.pace.open.elapsed = s.pace.open.ticks+rounds-r.rounds, s.pace.open.elapsed+time.Duration(quiet-s.last)
		s.tick, s.last, r.rounds = s.tick+rounds-r.rounds, quiet, rounds
	}
	r.active, r.quiet = false, 0
}
