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
	tags := sample.AppendTag(sample.AppendTag(nil, "own", "tag"), labels.RequestKey, w.Label())
	return &sample.Stack{
		Meta:   sample.Meta{Time: clock.Monotonic(), Count: 1, Value: value, Goroutine: 5, Tags: tags},
		Frames: slices.Repeat([]sample.Frame{frame}, depth),
	}
}

func settle(st *Store) []*Capture {
	st.Settle(clock.Monotonic(), symbol.New(nil))
	return st.Captures()
}

func total(p *model.Profile) (sum int64) {
	for _, s := range p.Samples {
		sum += s.Value
	}
	return sum
}

func TestASlowRequestGetsItsOwnSamples(t *testing.T) {
	st := NewStore(func() {})
	w := st.Begin(slow, Request{ID: "r1", Name: "GET /", TraceID: [16]byte{0xab}, SpanID: [8]byte{0xcd}})
	neighbour := st.Begin(fast, Request{})
	st.Pass(CPU, sampleOf(w, 10, 1))
	st.Pass(CPU, sampleOf(neighbour, 100, 1))
	st.Pass(Other, sampleOf(w, 1000, 1))
	st.Pass(Wall, sampleOf(w, int64(time.Hour), 1))
	late := sampleOf(w, 20, 1)
	time.Sleep(time.Millisecond)
	w.End()
	neighbour.End()
	time.Sleep(time.Millisecond)
	st.Pass(CPU, late)
	st.Pass(CPU, sampleOf(w, 10000, 1))
	if st.Settle(st.Waiting()-1, nil); len(st.Captures()) != 0 {
		t.Fatal("settled before its samples had passed")
	}

	list := settle(st)
	if len(list) != 1 || len(st.watches) != 0 || st.Stats() != (Stats{Watched: 2, Slow: 1, Captured: 1}) {
		t.Fatalf("got %d captures, %d watches, %+v", len(list), len(st.watches), st.Stats())
	}
	c := list[0]
	cpu, wall := c.Profiles[CPU], c.Profiles[Wall]
	if total(cpu) != 30 || total(wall) <= 0 || total(wall) > int64(c.Duration) {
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
	st := NewStore(func() {})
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
	st := NewStore(func() {})
	const runs = 20
	var watches []*Watch
	var samples []*sample.Stack
	for i := range runs + 1 {
		watches = append(watches, st.Begin(fast, Request{}))
		samples = append(samples, sampleOf(watches[i], 1, 30))
	}
	i := 0
	if n := testing.AllocsPerRun(runs, func() {
		st.Pass(CPU, samples[i])
		watches[i].End()
		i++
	}); n != 0 || st.recorded == 0 {
		t.Errorf("%v allocations for a request, %d bytes kept", n, st.recorded)
	}
}

func TestFullRecordingsKeepTheirTotals(t *testing.T) {
	st := NewStore(func() {})
	const requests, samples = 6, 1500
	var watches []*Watch
	for range requests {
		w := st.Begin(slow, Request{})
		for i := range samples {
			st.Pass(CPU, sampleOf(w, 1, 50+i%100))
		}
		if watches = append(watches, w); w.recording.bytes() > maxRequestBytes || st.recorded > maxRecordedBytes {
			t.Fatalf("%d bytes of %d", w.recording.bytes(), st.recorded)
		}
	}
	for _, w := range watches {
		if w.End(); w.recording.lost[CPU].count == 0 {
			t.Fatal("the bound was not reached")
		}
	}
	for _, c := range settle(st) {
		if got := total(c.Profiles[CPU]); got != samples {
			t.Errorf("got %d of %d", got, samples)
		}
	}
	if st.recorded > maxSpares*maxSpareBytes || st.Stats().Captured != requests {
		t.Errorf("%d bytes are left, %+v", st.recorded, st.Stats())
	}
}

func TestCapturesAreBounded(t *testing.T) {
	st := NewStore(func() {})
	request := func(id int) {
		w := st.Begin(slow, Request{ID: fmt.Sprint(id)})
		st.Pass(CPU, sampleOf(w, 1, 1))
		w.start -= 2 // slow even on a coarse clock
		w.End()
	}
	const n = 1000
	began := time.Now()
	for i := range n {
		request(i)
	}
	allowed := 2 * (captureBurst + int(time.Since(began)/captureGap) + 1)
	if got := len(settle(st)); got < captureBurst || got > allowed || st.Stats().Dropped != int64(n-got) {
		t.Errorf("%d captures, %+v", got, st.Stats())
	}
	for i := range 2 * maxCaptures {
		st.pace = 0
		request(n + i)
		settle(st)
	}
	if list := st.Captures(); len(list) != maxCaptures || list[0].ID != fmt.Sprint(n+2*maxCaptures-1) || len(st.Cut()) != maxExported {
		t.Errorf("%d captures, the newest %s", len(list), list[0].ID)
	}
}

func TestAnOutlierIsNotCrowdedOut(t *testing.T) {
	st := NewStore(func() {})
	for range 1000 {
		st.admit(1, time.Second)
	}
	if st.admit(1, time.Second) || !st.admit(1, 3*time.Second) {
		t.Error("past the burst, only a request that stands out is captured")
	}
}

func TestRequestsThatNeverEndAreBounded(t *testing.T) {
	st := NewStore(func() {})
	for range maxWatches {
		st.Begin(slow, Request{})
	}
	if st.Begin(slow, Request{}) != nil {
		t.Fatal("watched one too many")
	}
	if st.expire(clock.Monotonic() + int64(2*maxWatchAge)); st.Begin(slow, Request{}) == nil {
		t.Error("the leaked ones are still there")
	}
}

func TestTheReaderIsWokenOnlyFromSleep(t *testing.T) {
	woken := 0
	st := NewStore(func() { woken++ })
	st.Begin(fast, Request{}).End()
	st.Begin(fast, Request{}).End()
	if woken != 1 || !st.Watching(st.lastSeen+1) || st.Watching(st.lastSeen+int64(time.Minute)) {
		t.Fatalf("woken %d times", woken)
	}
	if st.Begin(fast, Request{}); woken != 2 {
		t.Errorf("woken %d times", woken)
	}
}

func TestIDsFromClientsAreCleaned(t *testing.T) {
	st := NewStore(func() {})
	w := st.Begin(slow, Request{ID: "\xff" + strings.Repeat("é", 1000)})
	time.Sleep(time.Millisecond)
	w.End()
	if id := settle(st)[0].ID; len(id) > sample.MaxValueLen || !utf8.ValidString(id) {
		t.Errorf("got %q", id)
	}
}
