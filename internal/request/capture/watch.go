package capture

import (
	"cmp"
	"time"

	"github.com/selfperf/selfperf/internal/platform/clock"
	"github.com/selfperf/selfperf/internal/request/labels"
)

// Request is what is known of a request. Any field may be empty.
type Request struct {
	ID      string
	Name    string
	TraceID [16]byte
	SpanID  [8]byte
}

// Watch follows one request. Its methods do nothing on nil.
type Watch struct {
	store  *Store
	ticket labels.Ticket
	start  int64

	// The store's lock guards the rest.
	threshold time.Duration
	request   Request
	end       int64 // 0 while the request runs
	recording *recording
}

// Begin starts to watch a request. It returns nil if too many are watched.
func (st *Store) Begin(threshold time.Duration, request Request) *Watch {
	w := &Watch{store: st, start: clock.Monotonic(), threshold: threshold, request: request}
	st.mu.Lock()
	if len(st.watches) >= maxWatches {
		st.stats.Dropped++
		st.mu.Unlock()
		return nil
	}
	st.last++
	w.ticket = st.last
	st.watches[w.ticket] = w
	st.stats.Watched++
	asleep := !st.awake
	st.lastSeen, st.awake = w.start, true
	st.mu.Unlock()
	if asleep {
		st.wake()
	}
	return w
}

// Label returns the value of labels.RequestKey for the request's goroutines.
func (w *Watch) Label() string { return w.ticket.String() }

// Join lets a second layer that sees the same request add what it knows. The
// lower threshold counts, if both have one, and so does the first of each ID and
// name. It reports false if the request has ended.
func (w *Watch) Join(threshold time.Duration, r Request) bool {
	if w == nil {
		return false
	}
	w.store.mu.Lock()
	defer w.store.mu.Unlock()
	if w.end != 0 {
		return false
	}
	if threshold > 0 {
		w.threshold = min(w.threshold, threshold)
	}
	own := &w.request
	own.ID, own.Name = cmp.Or(own.ID, r.ID), cmp.Or(own.Name, r.Name)
	if own.TraceID == [16]byte{} {
		own.TraceID, own.SpanID = r.TraceID, r.SpanID
	}
	return true
}

// Rename gives a request that still runs a better name.
func (w *Watch) Rename(name string) {
	if w == nil {
		return
	}
	w.store.mu.Lock()
	defer w.store.mu.Unlock()
	if w.end == 0 {
		w.request.Name = name
	}
}

// End says that the request is over. Only the first call counts.
func (w *Watch) End() {
	if w == nil {
		return
	}
	st := w.store
	st.mu.Lock()
	defer st.mu.Unlock()
	if w.end != 0 {
		return
	}
	w.end = clock.Monotonic()
	if took := time.Duration(w.end - w.start); took > w.threshold && st.admit(w.end, took) {
		st.slow = append(st.slow, w)
	} else {
		st.forget(w)
	}
}

// admit says whether the pace allows one more capture, and counts it if not. A
// request that takes twice as long as the other slow ones has a pace of its own,
// so that they cannot crowd it out.
func (st *Store) admit(now int64, took time.Duration) bool {
	st.stats.Slow++
	outlier := took > 2*st.usual
	st.usual += (took - st.usual) / 8
	if len(st.slow) < maxCaptures && (st.pace.take(now) || (outlier && st.outlierPace.take(now))) {
		return true
	}
	st.stats.Dropped++
	return false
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

// forget closes a watch, and frees its recording.
func (st *Store) forget(w *Watch) {
	delete(st.watches, w.ticket)
	st.release(w.recording)
	w.recording = nil
}

// expire gives up on requests that will hardly end any more.
func (st *Store) expire(now int64) {
	for _, w := range st.watches {
		if w.end == 0 && now-w.start > int64(maxWatchAge) {
			w.end = now
			st.stats.Dropped++
			st.forget(w)
		}
	}
}
