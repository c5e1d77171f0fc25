package foreign

import (
	"testing"
	"time"

	"github.com/selfperf/selfperf/internal/test/e2e"
	"github.com/selfperf/selfperf/internal/test/e2e/load"
	"github.com/selfperf/selfperf/internal/test/testenv"
	"github.com/selfperf/selfperf/profiler"
)

const gap = "[truncated]"

// onEachEngine profiles a step on each engine that has native frames.
func onEachEngine(t *testing.T, step func(), judge func(*testenv.Measurement, e2e.Samples)) {
	e2e.OnEngines(t, e2e.Measured(func(t *testing.T, m *testenv.Measurement, engine profiler.Engine) {
		event, length := "cpu/freq=1999/", 800*time.Millisecond
		if testenv.Emulated() {
			event, length = "cpu/freq=199/", 2*time.Second
		}
		result := e2e.Profile(t, func() { load.For(length, step) }, profiler.WithEngine(engine), profiler.WithEvents(event))
		judge(m, result.Events["cpu"].Where(func(s e2e.Sample) bool {
			// Only a sample that had its probe has a tag. Go's signal handler has no callers.
			return s.Tags[e2e.TagKey] != "" && !s.InKernel() && !s.Has("runtime.sigtramp") && !s.Has("runtime.cgoSigtramp")
		}))
	}), profiler.EngineBPF, profiler.EnginePerf, profiler.EngineTimer)
}

// nearlyAll wants 99% of the samples to pass, and lets three more fail by chance.
func nearlyAll(m *testenv.Measurement, what string, samples e2e.Samples, passes func(e2e.Sample) bool) {
	n := samples.Count()
	failed := samples.Where(func(s e2e.Sample) bool { return !passes(s) })
	m.Logf("%s: %d of %d fail\n%s", what, failed.Count(), n, failed)
	samples.Most(m, what, 5, max(0.99-3/float64(max(n, 1)), 0.5), passes)
}

func must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}
