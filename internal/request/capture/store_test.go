package capture

import (
	"context"
	"fmt"
	"reflect"
	"runtime/pprof"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/selfperf/selfperf/internal/code/symbol"
	"github.com/selfperf/selfperf/internal/model"
	"github.com/selfperf/selfperf/internal/platform/clock"
	"github.com/selfperf/selfperf/internal/request/labels"
	"github.com/selfperf/selfperf/internal/sample"
)

const slow, fast = time.Nanosecond, time.Hour

// sampleOf returns a sample of a request's goroutine, taken now.
func sampleOf(w *Watch, value int64, depth int) *sample.Stack {
	frame := sample.Frame{Kind: sample.Go, Addr: uint64(reflect.ValueOf(sampleOf).Pointer())}
	tags := sample.AppendTag(sample.AppendTag(nil, "own", "tag"), labels.RequestKey, labels.Watched(w.Ticket()))
	return &sample.Stack{
		Meta:   sample.Meta{Time: clock.Monotonic(), Count: 1, Value: value, Goroutine: 5, Tags: tags},
		Frames: slices.Repeat([]sample.Frame{frame}, depth),
	}
}

func begin(st *Store, threshold time.Duration, r Request) *Watch {
	w := new(Watch)
	st.Begin(w, threshold, &r)
	st.List(w, false)
	return w
}

// lasting is a slow request that has just ended.
func lasting(st *Store, d time.Duration, r Request) {
	w := begin(st, slow, r)
	w.start -= int64(d)
	st.End(w)
}

func settle(st *Store) []*Capture {
	now := clock.Monotonic() + 1
	st.Collect(now, now)
	st.Settle(func(f func()) { f() }, symbol.New(nil), func(*Capture) {})
	return st.Captures()
}

func total(p *model.Profile) (sum int64) {
	for _, s := range p.Samples {
		sum += s.Value
	}
	return sum
}

func TestInAHurryRequestsAreOnlyCounted(t *testing.T) {
	st := NewStore(nil, func() {})
	lasting(st, time.Second, Request{Name: "GET /"})
	st.Hurry()
	if list := settle(st); len(list) != 0 || st.Stats().Dropped != 1 || st.Unsettled() {
		t.Errorf("got %d captures, and %+v", len(list), st.Stats())
	}
}

func TestASlowRequestGetsItsOwnSamples(t *testing.T) {
	st := NewStore(nil, func() {})
	w := begin(st, slow, Request{ID: "r1", Name: "GET /", TraceID: [16]byte{0xab}, SpanID: [8]byte{0xcd}})
	neighbour := begin(st, fast, Request{})
	st.Pass(CPU, sampleOf(w, 10, 1))
	st.Pass(CPU, sampleOf(neighbour, 100, 1))
	st.Pass(Other, sampleOf(w, 1000, 1))
	late := sampleOf(w, 20, 1)
	time.Sleep(time.Millisecond)
	st.End(w)
	st.End(neighbour)
	time.Sleep(time.Millisecond)
	st.Pass(CPU, late)
	st.Pass(CPU, sampleOf(w, 10000, 1))
	if waiting, admitted := st.Collect(w.Ended(), w.Ended()-1); !waiting || admitted {
		t.Fatal("settled before its samples had passed")
	}

	list := settle(st)
	if len(list) != 1 || len(slices.Collect(st.all)) != 0 || st.Stats() != (Stats{Watched: 2, Slow: 1, Captured: 1}) {
		t.Fatalf("got %d captures, %d watches, %+v", len(list), len(slices.Collect(st.all)), st.Stats())
	}
	c := list[0]
	cpu, wall := c.Profiles[CPU], c.Profiles[Wall]
	if total(cpu) != 30 || total(wall) != int64(c.Duration) {
		t.Errorf("%d ns of CPU and %d of wall time in %v", total(cpu), total(wall), c.Duration)
	}
	want := "[{own tag} {request_id r1} {span_id cd00000000000000} {trace_id ab000000000000000000000000000000}]"
	if s := cpu.Samples[0]; fmt.Sprint(s.Tags) != want || len(s.Hits) != 2 || s.Hits[0].Goroutine != 5 {
		t.Errorf("got %+v", s)
	}

	groups := st.Cut()
	if len(groups) != 1 || groups[0][0].ValueType.Name != "slow_request_cpu" || groups[0][1].Event != "slow_request_wall" {
		t.Errorf("exported %v", groups)
	}
	if cpu.Event != "cpu" || cpu.ValueType.Name != "cpu" || len(st.Cut()) != 0 {
		t.Error("exporting changed the capture, or did it twice")
	}
}

func TestPassStripsASpanThatHadEnded(t *testing.T) {
	st := NewStore(nil, func() {})
	tagsOf := func(ledger *labels.Ledger) (tags sample.Tags, span *labels.Span) {
		ctx, span := labels.StartSpan(context.Background(), &labels.SpanInfo{Linked: true, Ledger: ledger})
		pprof.ForLabels(ctx, func(k, v string) bool {
			tags = sample.AppendTag(tags, k, v)
			return true
		})
		return tags, span
	}
	ours, span := tagsOf(&st.Spans)
	during := clock.Monotonic()
	span.End()
	after := clock.Monotonic() + 1
	earlier, span := tagsOf(nil)
	span.End()
	for _, c := range []struct {
		name string
		tags sample.Tags
		time int64
		want int
	}{
		{"during", ours, during, 3}, {"after", ours, after, 0}, {"without a time", ours, 0, 3},
		{"from before the profiler", earlier, during, 0},
		{"the program's own span_id", sample.AppendTag(nil, model.SpanIDKey, "1"), after, 1},
	} {
		s := sample.Stack{Meta: sample.Meta{Time: c.time, Tags: c.tags}}
		st.Pass(Other, &s)
		if got := len(slices.Collect(s.Tags.All())); got != c.want {
			t.Errorf("%s: %d tags, want %d: %q", c.name, got, c.want, s.Tags)
		}
	}
}

func TestPassAllocatesNothingOnceWarm(t *testing.T) {
	st := NewStore(nil, func() {})
	w := begin(st, fast, Request{})
	s := sampleOf(w, 1, 30)
	tags := s.Tags
	st.End(w)
	for _, s.Time = range []int64{s.Time, w.Ended() + 1} {
		for range maxNeighbours {
			s.Tags = tags
			st.Pass(CPU, s)
		}
		if n := testing.AllocsPerRun(20, func() { s.Tags = tags; st.Pass(CPU, s) }); n != 0 || st.recorded != 0 {
			t.Errorf("%v allocations for a sample, %d bytes kept", n, st.recorded)
		}
	}
}

// A goroutine can keep a watch for ever, with its labels.
func TestAWatchThatIsOverHoldsLittle(t *testing.T) {
	st := NewStore(nil, func() {})
	for _, threshold := range []time.Duration{fast, slow} {
		w := begin(st, threshold, Request{ID: strings.Repeat("x", 1<<20)})
		if st.End(w); len(w.request.ID) > sample.MaxValueLen {
			t.Errorf("an ID of %d bytes", len(w.request.ID))
		}
	}
	w := begin(st, slow, Request{})
	st.Pass(CPU, sampleOf(w, 1, 30))
	if st.Close(); w.recording != nil {
		t.Error("a recording has outlived the store")
	}
}

func TestFullRecordingsKeepTheirTotals(t *testing.T) {
	st := NewStore(nil, func() {})
	const requests, samples = 6, 1500
	var watches []*Watch
	for range requests {
		w := begin(st, slow, Request{})
		for i := range samples {
			st.Pass(CPU, sampleOf(w, 1, 50+i%100))
		}
		if watches = append(watches, w); w.recording.bytes > maxRequestBytes || st.recorded > maxRecordedBytes {
			t.Fatalf("%d bytes of %d", w.recording.bytes, st.recorded)
		}
	}
	for _, w := range watches {
		if st.End(w); w.recording.lost.count == 0 {
			t.Fatal("the bound was not reached")
		}
	}
	for _, c := range settle(st) {
		if got := total(c.Profiles[CPU]); got != samples {
			t.Errorf("got %d of %d", got, samples)
		}
	}
	if st.recorded != 0 || st.Stats().Captured != requests {
		t.Errorf("%d bytes are left, %+v", st.recorded, st.Stats())
	}
}

func TestEverySlowRequestIsCapturedOrCounted(t *testing.T) {
	st := NewStore(nil, func() {})
	const n = 1000
	began := time.Now()
	for i := range n {
		lasting(st, time.Second, Request{ID: fmt.Sprint(i), Name: "flood"})
	}
	allowed := 2 * (captureBurst + int(time.Since(began)/captureGap) + 1)
	got := len(settle(st))
	if got < captureBurst || got > allowed || st.Stats().Dropped != int64(n-got) {
		t.Errorf("%d captures, %+v", got, st.Stats())
	}
	if routes := st.Routes(); len(routes) != 1 || routes[0].Slow != n || routes[0].Kept != int64(got) {
		t.Errorf("got %+v", routes)
	}
	lasting(st, time.Millisecond, Request{ID: "quiet", Name: "another route"})
	lasting(st, 3*time.Second, Request{ID: "outlier", Name: "flood"})
	settle(st)
	for _, id := range []string{"quiet", "outlier"} {
		if _, err := st.Lookup(id); err != nil {
			t.Errorf("the flood has crowded out a request: %v", err)
		}
	}
}

func TestTheSlowestAndThoseOpenedAreKept(t *testing.T) {
	st := NewStore(nil, func() {})
	lasting(st, 5*time.Second, Request{ID: "slowest", Name: "flood"})
	lasting(st, time.Millisecond, Request{ID: "opened", Name: "flood"})
	lasting(st, time.Millisecond, Request{ID: "rare", Name: "another route"})
	lasting(st, time.Millisecond, Request{ID: "plain", Name: "flood"})
	settle(st)
	if _, err := st.Lookup(" opened\n"); err != nil {
		t.Fatal(err)
	}
	for range 3 * maxCaptures {
		st.admission = admission{}
		lasting(st, 55*time.Millisecond, Request{ID: "twin", Name: "flood"})
		settle(st)
	}
	if n := len(st.Captures()); n != maxCaptures || len(st.Cut()) != maxExported {
		t.Errorf("%d captures", n)
	}
	defer st.End(begin(st, slow, Request{ID: "running"}))
	for id, why := range map[string]string{
		"slowest": "", "opened": "", "rare": "", "plain": "replaced", "running": "still running", "unknown": "no slow request has had",
	} {
		if _, err := st.Lookup(id); (err == nil) != (why == "") || err != nil && !strings.Contains(err.Error(), why) {
			t.Errorf("%s: got %v, want %q", id, err, why)
		}
	}
	twins, _ := st.Lookup("twin")
	if byKey, _ := st.Lookup(twins[1].Key); len(byKey) != 1 || byKey[0] != twins[1] {
		t.Errorf("the key of one of %d with one ID finds %v", len(twins), byKey)
	}
}

func TestRequestsThatNeverEndAreBounded(t *testing.T) {
	st := NewStore(nil, func() {})
	for range maxWatches {
		begin(st, slow, Request{})
	}
	extra := begin(st, slow, Request{})
	if st.End(extra); extra.Ticket() != 0 {
		t.Fatal("watched one too many")
	}
	if st.expire(clock.Monotonic() + int64(2*maxWatchAge)); begin(st, slow, Request{}).Ticket() == 0 {
		t.Error("the leaked ones are still there")
	}
}

func TestTheReaderIsWokenOnlyFromSleep(t *testing.T) {
	woken := 0
	st := NewStore(nil, func() { woken++ })
	st.End(begin(st, fast, Request{}))
	st.End(begin(st, fast, Request{}))
	if woken != 1 || !st.Watching(1) || st.Watching(int64(time.Minute)) {
		t.Fatalf("woken %d times", woken)
	}
	if begin(st, fast, Request{}); woken != 2 {
		t.Errorf("woken %d times", woken)
	}
}

func TestIDsFromClientsAreCleaned(t *testing.T) {
	st := NewStore(nil, func() {})
	w := begin(st, slow, Request{ID: "\xff" + strings.Repeat("é", 1000)})
	time.Sleep(time.Millisecond)
	st.End(w)
	if id := settle(st)[0].ID; len(id) > sample.MaxValueLen || !utf8.ValidString(id) {
		t.Errorf("got %q", id)
	}
}
