package labels

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"runtime"
	"runtime/pprof"
	"slices"
	"strings"
	"sync"
	"testing"
	"weak"

	"github.com/selfperf/selfperf/internal/goruntime"
	"github.com/selfperf/selfperf/internal/model"
	"github.com/selfperf/selfperf/internal/platform/clock"
	"github.com/selfperf/selfperf/internal/sample"
	"github.com/selfperf/selfperf/internal/test/testenv"
)

// current describes the calling goroutine's labels, with a span by its name alone.
func current() string {
	var parts []string
	for _, l := range goruntime.CurrentLabelSet().Pairs() {
		if l.Key == model.SpanNameKey {
			parts = append(parts, "<"+l.Value+">")
		} else if !isSpanKey(l.Key) {
			parts = append(parts, l.Key+"="+l.Value)
		}
	}
	return strings.Join(parts, " ")
}

func expect(t *testing.T, want string) {
	t.Helper()
	if got := current(); got != want {
		t.Errorf("the goroutine has %q, want %q", got, want)
	}
}

func begin(ctx context.Context, name string, parent *Span) (context.Context, *Span) {
	info := SpanInfo{Linked: true, Name: name, Parent: parent}
	copy(info.SpanID[:], name)
	return StartSpan(ctx, &info)
}

func elsewhere(f func()) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		f()
	}()
	<-done
}

func needSlots(t *testing.T) {
	if goruntime.CurrentLabelSlot() == (goruntime.LabelSlot{}) {
		testenv.LacksHardware(t, "only on Linux amd64 and arm64 can one goroutine reach another's labels")
	}
}

func TestOwnLabelsStay(t *testing.T) {
	pprof.Do(t.Context(), pprof.Labels("a", "1", "z", "2"), func(context.Context) {
		ctx, s := begin(pprof.WithLabels(t.Context(), pprof.Labels("b", "3", "z", "4")), "s", nil)
		expect(t, "a=1 b=3 <s> z=4")
		pprof.Do(ctx, pprof.Labels("c", "5"), func(context.Context) { expect(t, "a=1 b=3 c=5 <s> z=4") })
		expect(t, "a=1 b=3 <s> z=4")
		s.End()
		expect(t, "a=1 z=2")
		s.End()
		expect(t, "a=1 z=2")
	})
}

// On one goroutine, the labels always name the latest span that has not ended.
func TestSpansEndInAnyOrder(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	type open struct {
		ctx  context.Context
		span *Span
		name string
	}
	for range 200 {
		var spans []open
		for step := 0; step < 30 || len(spans) > 0; step++ {
			if step < 30 && (len(spans) == 0 || random.IntN(2) == 0) {
				parent := open{ctx: t.Context()}
				if i := random.IntN(len(spans) + 1); i < len(spans) {
					parent = spans[i]
				}
				name := fmt.Sprint(step)
				ctx, s := begin(parent.ctx, name, parent.span)
				spans = append(spans, open{ctx, s, name})
			} else {
				i := random.IntN(len(spans))
				spans[i].span.End()
				spans = append(spans[:i], spans[i+1:]...)
			}
			want := ""
			if n := len(spans); n > 0 {
				want = "<" + spans[n-1].name + ">"
			}
			if expect(t, want); t.Failed() {
				return
			}
		}
	}
}

func TestSpansThatCrossOtherLabels(t *testing.T) {
	ctx, outer := begin(t.Context(), "outer", nil)
	ctx, a := begin(ctx, "a", outer)
	ctx, saved := Replace(ctx, []Label{{Key: "k", Value: "v"}})
	_, b := begin(ctx, "b", a)
	a.End()
	expect(t, "k=v <b>")
	b.End()
	expect(t, "k=v <outer>")
	saved.Restore()
	expect(t, "<outer>")

	saved = push(&Labeled{Context: t.Context()}, []Label{{Key: "k", Value: "w"}}, true)
	outer.End()
	expect(t, "k=w")
	saved.Restore()
	expect(t, "")
}

func TestASpanHandedToAChild(t *testing.T) {
	needSlots(t)
	ctx, request := begin(t.Context(), "request", nil)
	defer request.End()
	_, first := begin(ctx, "first", request)
	defer first.End()
	_, second := begin(ctx, "second", request)
	elsewhere(func() {
		expect(t, "<second>")
		second.End()
		expect(t, "<request>")
	})
	// The first may have been handed out as well, so the parent does not return to it.
	expect(t, "<request>")
}

func TestEndingASpanChangesNoStranger(t *testing.T) {
	needSlots(t)
	spans := make(chan *Span)
	ended := make(chan struct{})
	go pprof.Do(t.Context(), pprof.Labels("worker", "1"), func(ctx context.Context) {
		defer close(ended)
		_, own := begin(ctx, "own", nil)
		(<-spans).End()
		expect(t, "<own> worker=1")
		own.End()
	})
	_, s := begin(t.Context(), "s", nil)
	_, next := begin(t.Context(), "next", nil)
	spans <- s
	<-ended
	expect(t, "<next>")
	next.End()
	expect(t, "")
}

// The starter changes its own labels while children end its spans, under constant collection.
func TestHandingOutSpansUnderLoad(t *testing.T) {
	needSlots(t)
	pprof.Do(t.Context(), pprof.Labels("own", "1"), func(ctx context.Context) {
		ctx, request := begin(ctx, "request", nil)
		var wg sync.WaitGroup
		for i := range 5000 {
			_, s := begin(ctx, fmt.Sprint(i), request)
			wg.Go(func() {
				if s.End(); i%500 == 0 {
					runtime.GC()
				}
				expect(t, "own=1 <request>")
			})
		}
		wg.Wait()
		expect(t, "own=1 <request>")
		request.End()
		expect(t, "own=1")
	})
}

func TestSpansInALoopAreNotKeptAlive(t *testing.T) {
	for name, end := range map[string]func(*Span){
		"never ended":       func(*Span) {},
		"ended after a lap": func(s *Span) { s.End() },
		"ended elsewhere":   func(s *Span) { elsewhere(s.End) },
	} {
		t.Run(name, func(t *testing.T) {
			_, last := begin(t.Context(), "first", nil)
			first := weak.Make(last)
			for range 3 * maxDepth {
				_, s := begin(t.Context(), "later", nil)
				end(last)
				last = s
			}
			if runtime.GC(); first.Value() != nil {
				t.Error("the first span is still reachable")
			}
		})
	}
}

func TestAForeignObjectIsPutBack(t *testing.T) {
	unsorted := goruntime.NewLabelSet([]Label{{Key: "b"}, {Key: "a"}})
	goruntime.UseLabelSet(unsorted)
	_, s := begin(t.Context(), "s", nil)
	expect(t, "<s>")
	if s.End(); goruntime.CurrentLabelSet() != unsorted {
		t.Error("the object is gone")
	}
	goruntime.UseLabelSet(nil)
}

func TestReplaceAgreesWithPprof(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	labelsOf := func(ctx context.Context) (list []Label) {
		pprof.ForLabels(ctx, func(k, v string) bool {
			list = append(list, Label{Key: k, Value: v})
			return true
		})
		return list
	}
	for range 200 {
		ours, theirs := t.Context(), t.Context()
		for range 3 {
			var add []Label
			for range random.IntN(20) {
				add = append(add, Label{Key: fmt.Sprint(random.IntN(30)), Value: fmt.Sprint(random.Int())})
			}
			theirs = pushByPprof(theirs, add)
			ours, _ = Replace(ours, add)
			want := fmt.Sprint(labelsOf(theirs))
			if fmt.Sprint(labelsOf(ours)) != want || fmt.Sprint(goruntime.CurrentLabelSet().Pairs()) != want {
				t.Fatalf("got %v, want %v", labelsOf(ours), want)
			}
		}
	}
}

func TestLedger(t *testing.T) {
	var l Ledger
	if l.Ran(1, 1) {
		t.Error("an empty ledger knows a span")
	}
	long, short := l.open(), l.open()
	l.Close(short, 100)
	if !l.Ran(short, 100) || l.Ran(short, 101) || !l.Ran(long, 1<<62) || l.Ran(0, 1) || l.Ran(long-1, 1) {
		t.Error("wrong before the ring has wrapped")
	}
	for range 2 * Slots {
		l.Close(l.open(), 1000)
	}
	if l.Ran(short, 100) || !l.Ran(long, 1<<62) {
		t.Error("a lap must forget the span that ended, and only that")
	}
	for range 2 * Slots {
		l.open()
	}
	if !l.Ran(l.open(), clock.Monotonic()) {
		t.Error("spans that never end have locked new ones out")
	}
}

func TestStrip(t *testing.T) {
	var tags sample.Tags
	for _, l := range [][2]string{
		{"a", strings.Repeat("v", 999)}, {RequestKey, Watched(7)}, {SpanKey, Ticket(1 << 60).String()},
		{model.SpanIDKey, "1"}, {model.SpanNameKey, "2"}, {model.TraceIDKey, "3"}, {"z", ""},
	} {
		tags = sample.AppendTag(tags, l[0], l[1])
	}
	tags = sample.AppendMore(tags)
	m := Read(tags)
	if m.Span != 1<<60 || m.Watch != 7 || !m.Found {
		t.Errorf("got %+v", m)
	}
	keys := func(tags sample.Tags) map[string]bool {
		cut := map[string]bool{}
		for tag := range tags.All() {
			cut[string(tag.Key)] = tag.ValueCut || tag.More
		}
		return cut
	}
	want := map[string]bool{"a": true, "z": false, "": true}
	if got := keys(m.Strip(nil, tags, false, nil)); len(got) != len(want)+3 {
		t.Errorf("with the span: %v", got)
	}
	if got := keys(m.Strip(nil, tags, true, nil)); !maps.Equal(got, want) {
		t.Errorf("without the span: %v", got)
	}
}

func TestTicketsAsText(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 1000 {
		ticket := Ticket(random.Uint64())
		if text := ticket.String(); text != fmt.Sprintf("%016x", uint64(ticket)) || ParseTicket([]byte(text)) != ticket {
			t.Fatalf("%x is written as %s", uint64(ticket), text)
		}
	}
}

// The tags of a request that has ended are found by their keys' hashes, however its labels were made.
func TestARequestOwnsJustItsTags(t *testing.T) {
	keys := []string{"a", "b", "http.request.method", "http.route", "http.routes", "tenant", strings.Repeat("z", 2*sample.MaxKeyLen)}
	var l Ledger
	for chosen := range 1 << len(keys) {
		for _, outer := range []context.Context{context.Background(), pprof.WithLabels(context.Background(), pprof.Labels("http.routed", "v"))} {
			var add []Label
			want := map[string]bool{}
			for i, key := range slices.Backward(keys) {
				if chosen>>i&1 == 1 {
					add, want[StartedBy+key[:min(len(key), 20)]] = append(add, Label{Key: key, Value: "v"}), true
				}
			}
			if !Lacks(outer) {
				want["http.routed"] = true
			}
			c := &Labeled{Context: outer}
			l.Request(c, nil, 0, add).Restore()
			var tags sample.Tags
			pprof.ForLabels(c, func(key, value string) bool {
				tags = sample.AppendTag(tags, key, value)
				return true
			})
			marks, got := Read(tags), map[string]bool{}
			for tag := range marks.Strip(nil, tags, false, func(Ticket) bool { return true }).All() {
				got[string(tag.Key[:min(len(tag.Key), len(StartedBy)+20)])] = true
			}
			if !marks.Found || !maps.Equal(got, want) {
				t.Fatalf("got %v, want %v", got, want)
			}
		}
	}
}
