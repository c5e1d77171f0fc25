// Package capture keeps the samples of requests that turn out to be slow.
//
// A request that is watched has a ticket in a label, which its child goroutines
// inherit. Every sample passes through the [Store], which records those with
// the ticket of an open watch. When the request ends in time its recording is
// thrown away, and otherwise it becomes a [Capture].
package capture

import (
	"sync"
	"time"

	"github.com/selfperf/selfperf/internal/request/labels"
	"github.com/selfperf/selfperf/internal/sample"
)

// Bounds on what a store holds, and on the work that it does.
const (
	maxWatches       = 1 << 14
	maxWatchAge      = time.Hour // after which a request is taken to have leaked
	maxRecordedBytes = 4 << 20   // of all open watches
	maxRequestBytes  = 1 << 20   // of one
	maxCaptures      = 64
	maxCaptureBytes  = 4 << 20 // of all captures
	maxExported      = 16      // captures in one interval: the slowest

	// When everything is slow, captures are made in a burst and then at this pace.
	captureBurst = 32
	captureGap   = 200 * time.Millisecond
)

// Source says which profile of a capture a sample belongs to.
type Source uint8

// The sources. Only one stream at a time may be CPU, and one Wall.
const (
	CPU Source = iota
	Wall
	Other // not recorded
)

// Stats counts requests.
type Stats struct {
	Watched  int64
	Slow     int64 // captured or not
	Captured int64
	Dropped  int64 // not watched, or slow and not captured, because of a bound
}

// Store holds the watched requests and the captures of one profiler. Any
// goroutine may use it, but only one at a time may call [Store.Pass].
type Store struct {
	// Spans knows when spans ended.
	Spans labels.Ledger

	wake    func()
	scratch sample.Tags // Pass's

	mu       sync.Mutex
	last     labels.Ticket
	watches  map[labels.Ticket]*Watch // open, or slow and waiting for their last samples
	slow     []*Watch                 // those that wait, in the order in which they ended
	spare    []*recording
	recorded int   // bytes of all recordings, the spare ones too
	lastSeen int64 // when the latest watch began
	awake    bool  // wake was called, and Watching has not said no since
	stats    Stats

	usual             time.Duration // a moving mean of the lengths of slow requests
	pace, outlierPace pace

	settling sync.Mutex // held while captures are made
	captures []*Capture // oldest first; under mu
	unsent   []*Capture // under mu
}

// NewStore returns an empty store. It calls wake, which must not block, when a
// watch begins after [Store.Watching] has said no, and for the first watch.
func NewStore(wake func()) *Store {
	return &Store{
		wake:    wake,
		scratch: make(sample.Tags, 0, sample.MaxTagBytes),
		last:    labels.FirstTicket(),
		watches: map[labels.Ticket]*Watch{},
	}
}

// Pass must see every sample before anything else does. It takes out the
// profiler's own labels, and the tags of a span that had ended when the sample
// was taken, and records the sample if its request is watched. It reports
// whether that is so. The bytes that s.Tags had stay as they are; the new ones
// are good until the next call. It allocates only while recordings grow.
func (st *Store) Pass(source Source, s *sample.Stack) (watched bool) {
	span, request, found := labels.Tickets(s.Tags)
	if !found {
		return false
	}
	st.scratch = labels.Strip(st.scratch[:0], s.Tags, st.outlived(s, span))
	s.Tags = st.scratch
	if request == 0 || source == Other {
		return false
	}
	st.mu.Lock()
	defer st.mu.Unlock()
	w := st.watches[request]
	if w != nil {
		st.record(w, source, s)
	}
	return w != nil
}

// outlived says whether s has the tags of a span that is not known to have run
// at its time. Of a sample without a time nothing can be told.
func (st *Store) outlived(s *sample.Stack, span labels.Ticket) bool {
	if s.Time == 0 || st.Spans.Ran(span, s.Time) {
		return false
	}
	return span != 0 || hasTag(s.Tags, labels.SpanKey)
}

func hasTag(tags sample.Tags, key string) bool {
	for tag := range tags.All() {
		if string(tag.Key) == key {
			return true
		}
	}
	return false
}

// Watching says whether a request is watched now, or one began a moment ago.
func (st *Store) Watching(now int64) bool {
	st.mu.Lock()
	defer st.mu.Unlock()
	st.awake = len(st.watches) > 0 || (st.lastSeen != 0 && now-st.lastSeen < int64(time.Second))
	return st.awake
}

// Interest is how much the samples of a request are worth.
type Interest uint8

// The degrees of interest.
const (
	None    Interest = iota // the request is not watched, or has ended
	Young                   // most requests of this age end in time
	Suspect                 // it has used up a tenth of its threshold
)

// Interest says how much the samples of a request are worth now, and its age.
func (st *Store) Interest(request labels.Ticket, now int64) (Interest, time.Duration) {
	if request == 0 {
		return None, 0
	}
	st.mu.Lock()
	defer st.mu.Unlock()
	w := st.watches[request]
	if w == nil || w.end != 0 {
		return None, 0
	}
	age := time.Duration(now - w.start)
	if age < w.threshold/10 {
		return Young, age
	}
	return Suspect, age
}

// Stats returns the counters since the store was made.
func (st *Store) Stats() Stats {
	st.mu.Lock()
	defer st.mu.Unlock()
	return st.stats
}
