package capture

import (
	"slices"
	"time"

	"github.com/selfperf/selfperf/internal/request/trail"
)

// When everything is slow, captures are made in a burst and then at a pace.
const (
	captureBurst = 32
	captureGap   = 200 * time.Millisecond
	maxAdmitted  = 3 * captureBurst // that wait to be made

	// A route that has had no capture for quietRoute has a pace of its own.
	quietRoute = 2 * time.Second
	// recordLife is how long the duration of a capture takes to stop being one to beat.
	recordLife = time.Minute
)

// job is a slow request that is to become a capture.
type job struct {
	watch      *Watch
	route      *route
	recording  *recording
	neighbours []trail.Sample
	throttled  time.Duration
}

// Collect is the reader's, after each poll. All samples up to the time passed have come. It
// decides which of the requests that had ended by then are captured, and counts the others. It
// reports whether any still wait for their samples, and whether there are some to [Store.Settle].
func (st *Store) Collect(now, passed int64) (waiting, admitted bool) {
	if st.awake.Load() {
		st.throttling.note(now, now-int64(quotaPeriod))
	}
	st.sweep()
	first := len(st.waiting)
	for w := st.ended.Swap(nil); w != nil; {
		st.waiting = append(st.waiting, w)
		w.next, w = nil, w.next
	}
	slices.Reverse(st.waiting[first:])

	if len(st.waiting) > 0 {
		st.archive.mu.Lock()
		defer st.archive.mu.Unlock()
	}
	st.waiting = slices.DeleteFunc(st.waiting, func(w *Watch) bool {
		if w.Ended() <= passed {
			st.decide(w, now)
		}
		return w.Ended() <= passed
	})
	return len(st.waiting) > 0, len(st.admitted) > 0
}

func (st *Store) decide(w *Watch, now int64) {
	took := time.Duration(w.Ended() - w.start)
	r := st.archive.count(w.request.Name, took)
	if w.ticket == 0 || !st.admission.admit(r, w.Ended(), took, len(st.admitted) < maxAdmitted) {
		st.close(w)
		st.archive.fates.add(fateOf(w, r))
		st.dropped.Add(1)
		st.unsettled.Add(-1)
		return
	}
	st.throttling.note(now, w.Ended())
	st.admitted = append(st.admitted, &job{
		watch: w, route: r, neighbours: st.neighbours.between(w.start, w.Ended()), throttled: st.throttling.between(w.start, w.Ended()),
	})
}

// take is the reader's. It ends the recordings of the requests that were admitted, and returns them.
func (st *Store) take() []*job {
	jobs := st.admitted
	for _, j := range jobs {
		j.recording = st.close(j.watch)
	}
	st.admitted = nil
	return jobs
}

// Unsettled says whether some slow request has ended, and is neither captured nor counted yet.
func (st *Store) Unsettled() bool { return st.unsettled.Load() > 0 }

// admission bounds the work of making captures, so that no route takes it all, and the slowest
// requests are not among those that are left out.
type admission struct {
	all, ofQuietRoutes, ofRecords pace
	longest                       record
}

func (a *admission) admit(r *route, now int64, took time.Duration, room bool) bool {
	switch {
	case took > 2*a.longest.at(now): // few can each be twice as long as the last
	case !room:
		return false
	case a.all.take(now):
	case took > r.longest.at(now)*5/4 && a.ofRecords.take(now):
	case now-r.captured > int64(quietRoute) && a.ofQuietRoutes.take(now):
	default:
		return false
	}
	r.captured = now
	r.longest.raise(now, took)
	a.longest.raise(now, took)
	return true
}

// record is the longest duration of late. It fades to nothing.
type record struct {
	took time.Duration
	when int64
}

func (r record) at(now int64) time.Duration {
	return time.Duration(float64(r.took) * min(1, max(0, 1-float64(now-r.when)/float64(recordLife))))
}

func (r *record) raise(now int64, took time.Duration) {
	if took > r.at(now) {
		*r = record{took, now}
	}
}

// pace allows a burst of captures, and then one in each gap. Its value is when
// the burst will be whole again.
type pace int64

func (p *pace) take(now int64) bool {
	next := max(int64(*p), now) + int64(captureGap)
	if next-now > int64(captureBurst*captureGap) {
		return false
	}
	*p = pace(next)
	return true
}
