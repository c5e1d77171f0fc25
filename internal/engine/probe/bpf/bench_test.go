//go:build linux && (amd64 || arm64)

package bpf

import (
	"context"
	"runtime/pprof"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/selfperf/selfperf/internal/platform/clock"
	"github.com/selfperf/selfperf/internal/sample"
	work "github.com/selfperf/selfperf/internal/test/e2e/load"
)

// replay fills a probe's ring once, and returns a function that drains the same
// records each time, and says how many they are.
func replay(tb testing.TB) func() int {
	p, memory := load(tb, Config{}), newPages(tb, 500)
	pprof.Do(tb.Context(), pprof.Labels("route", "/orders", "tenant", "acme"), func(context.Context) {
		during(tb, p, faults(), func() { memory.faults(500) })
	})
	raw := new(sample.Raw)
	return func() (n int) {
		p.samples.consumer.Store(0)
		p.Drain(raw, func(*sample.Raw) { n++ })
		return n
	}
}

func TestDrainAllocatesNothing(t *testing.T) {
	drain, records := replay(t), 0
	if n := testing.AllocsPerRun(5, func() { records = drain() }); n != 0 || records < 500 {
		t.Errorf("%v allocations for %d records", n, records)
	}
}

func BenchmarkDrain(b *testing.B) {
	drain, records := replay(b), 0
	b.ReportAllocs()
	for b.Loop() {
		records += drain()
	}
	b.ReportMetric(float64(records)/b.Elapsed().Seconds(), "records/s")
}

func BenchmarkLoad(b *testing.B) {
	c := load(b, Config{KernelFrames: true}).config
	for b.Loop() {
		p, err := Load(c)
		if err != nil {
			b.Fatal(err)
		}
		p.Close()
	}
}

// BenchmarkSample compares the CPU time that a sample adds to fixed work, with
// the probe and with an event that writes nothing. The runs take turns, and the
// quickest of each kind counts, since noise only adds.
func BenchmarkSample(b *testing.B) {
	const period = 50 * time.Microsecond
	p, raw := load(b, Config{KernelFrames: true}), new(sample.Raw)
	best := [3]time.Duration{time.Hour, time.Hour, time.Hour}
	measure := func(kind int, p *Probe, period time.Duration) {
		during(b, p, software(unix.PERF_COUNT_SW_TASK_CLOCK, int64(period)), func() {
			start, _ := clock.ThreadCPU(unix.Gettid())
			descend(15, func() { _ = work.Spin(5e6) })
			end, _ := clock.ThreadCPU(unix.Gettid())
			best[kind] = min(best[kind], end-start)
		})
	}
	pprof.Do(b.Context(), pprof.Labels("route", "/orders", "tenant", "acme"), func(context.Context) {
		for range b.N {
			measure(0, nil, time.Hour)
			measure(1, nil, period)
			measure(2, p, period)
			p.Drain(raw, func(*sample.Raw) {})
		}
	})
	cost := func(total time.Duration) float64 { return float64(total-best[0]) / float64(total/period) }
	b.ReportMetric(cost(best[1]), "ns/bare-sample")
	b.ReportMetric(cost(best[2]), "ns/sample")
	b.ReportMetric(cost(best[2])/cost(best[1]), "x-bare")
}
