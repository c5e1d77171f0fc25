package goprof

import (
	"context"
	"io"
	"runtime/pprof"
	"strings"
	"testing"
	"time"

	"github.com/selfperf/selfperf/internal/model"
	"github.com/selfperf/selfperf/internal/platform/clock"
	"github.com/selfperf/selfperf/internal/test/e2e/load"
	"github.com/selfperf/selfperf/internal/test/testenv"
)

//go:noinline
func spin(d time.Duration) { load.For(d, load.Compute) }

func TestCPUTotalsAndTags(t *testing.T) {
	testenv.Measure(t, func(m *testenv.Measurement) { measureTotalsAndTags(t, m) })
}

func measureTotalsAndTags(t *testing.T, m *testenv.Measurement) {
	start := clock.ProcessCPU()
	stream, sink := open(t, "cpu", 0)
	var total, tagged, least int64
	for tenant, end := range []func(){stream.Flush, stream.Close} {
		tag := model.Tag{Key: "tenant", Value: "ab"[tenant : tenant+1]}
		pprof.Do(t.Context(), pprof.Labels(tag.Key, tag.Value), func(context.Context) { spin(time.Second) })
		least = int64(clock.ProcessCPU() - start)
		r := sink.cut(end)
		if all, own := r.under("spin"), r.under("spin", tag); all != own || own.value != own.count*cpuPeriod {
			t.Errorf("spin has %+v, of which %+v under %v", all, own, tag)
		}
		total, tagged = total+r.under("").value, tagged+r.under("spin").value
	}
	// [unsampled] keeps the total from falling short by more than 1%. It can be over
	// by one period for each thread that ran, in each interval: 3% is six periods.
	used := int64(clock.ProcessCPU() - start)
	if total < least*97/100 || total > used*103/100 {
		t.Errorf("the profiles have %d ns, the clock %d", total, used)
	}
	// The runtime's timers miss ticks on a crowded machine, so this bound is loose.
	if tagged < least/2 {
		m.Errorf("spin has %d ns of %d", tagged, used)
	}
	if info := stream.Info(); info.Engine != "runtime" || info.Rate != 100 || !hasGap(stream, "C and kernel frames") || hasGap(stream, "samples") {
		t.Errorf("info = %+v", info)
	}
}

func TestCPUProfilerInUse(t *testing.T) {
	if err := pprof.StartCPUProfile(io.Discard); err != nil {
		t.Fatal(err)
	}
	defer pprof.StopCPUProfile()
	if _, err := OpenCPU(newSink()); err == nil || !strings.Contains(err.Error(), "already in use") {
		t.Errorf("error = %v", err)
	}
}

func TestTheProgramTakesTheCPUProfilerOver(t *testing.T) {
	stream, sink := open(t, "cpu", 0)
	pprof.StopCPUProfile()
	var own output
	if err := pprof.StartCPUProfile(&own); err != nil {
		t.Fatal(err)
	}
	const load = 100 * time.Millisecond
	spin(load)
	// Samples from before the takeover may have counted up to two periods too much.
	if got := sink.cut(stream.Flush).under("[unsampled]"); got.count != 0 || got.value < int64(load)-2*cpuPeriod || !hasGap(stream, "samples") {
		t.Errorf("[unsampled] = %+v, info = %+v", got, stream.Info())
	}
	if len(own.bytes()) > 0 {
		t.Error("the flush stopped the program's profile")
	}
	pprof.StopCPUProfile()
	stream.Flush()
	spin(2 * load)
	if got := sink.cut(stream.Close).under("spin"); got.count == 0 || hasGap(stream, "samples") {
		t.Errorf("sampling did not resume: %+v, %+v", got, stream.Info())
	}
}

func TestDeepCPUStacksAreMarked(t *testing.T) {
	stream, sink := open(t, "cpu", 0)
	descend(cpuDepth, func() { spin(200 * time.Millisecond) })
	r := sink.cut(stream.Close)
	if deep, marked := r.under("spin"), r.under("[truncated]"); deep.count == 0 || marked.count < deep.count {
		t.Errorf("%+v in deep stacks, %+v marked", deep, marked)
	}
}

//go:noinline
func descend(n int, f func()) {
	if n == 0 {
		f()
		return
	}
	descend(n-1, f)
}
