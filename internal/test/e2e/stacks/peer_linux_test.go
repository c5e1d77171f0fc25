//go:build cgo && (amd64 || arm64)

package stacks

import (
	"bytes"
	"math"
	"runtime"
	"runtime/pprof"
	"testing"
	"time"

	"github.com/selfperf/selfperf/internal/test/e2e"
	"github.com/selfperf/selfperf/internal/test/e2e/load"
	"github.com/selfperf/selfperf/internal/test/e2e/stacks/cload"
	"github.com/selfperf/selfperf/internal/test/e2e/stacks/goload"
	"github.com/selfperf/selfperf/internal/test/testenv"
)

//go:noinline
func allocateLarge() {
	for range 4 {
		runtime.KeepAlive(make([]*byte, 128<<10))
	}
}

// The runtime's own profiler watches the very same run. Each function has its own quarter
// of it, so only the 50 samples there are left to chance: a standard deviation of at most
// 3.5 of all 200, and on timers as much for ours. The tolerance is six times what both make.
func TestSameGoFunctionsAsTheRuntime(t *testing.T) {
	testenv.Measure(t, func(m *testenv.Measurement) {
		w := goload.NewWitness()
		r := onBestEngine()
		r.kernel = true
		result := e2e.Start(t, r.options()...)
		var file bytes.Buffer
		must(t, pprof.StartCPUProfile(&file))
		e2e.Tag("mixed", func() {
			// Each in turn, as a short round could keep step with a sampling period.
			for _, step := range []func(){func() { goload.Callers(w) }, allocateLarge, func() { goload.Grow(w) }, cload.Plain} {
				load.For(500*time.Millisecond, step)
			}
		})
		pprof.StopCPUProfile()
		ours := result.Finish().Events["cpu"]
		_, theirs := e2e.Parse(t, file.Bytes())

		for _, function := range []string{"runtime.Callers", "stacks.allocateLarge", "runtime.newstack", "cload.Plain"} {
			got, want := ours.Tagged("mixed").With(function), theirs.Tagged("mixed").With(function)
			share, peer := float64(got.Value())/float64(ours.Value()), float64(want.Value())/float64(theirs.Value())
			t.Logf("%s has %.3f, and %.3f in runtime/pprof", function, share, peer)
			if len(got) == 0 && peer > 0.05 || !(math.Abs(share-peer) < 0.15) {
				m.Errorf("%s has a share of %.3f, and of %.3f in runtime/pprof", function, share, peer)
			}
		}
		for _, function := range []string{"goload.Callers", "stacks.allocateLarge", "goload.grower", "cload.Plain"} {
			nearlyAll(m, "the tag of "+function, ours.With(function), func(s e2e.Sample) bool { return s.Tags[e2e.TagKey] == "mixed" })
		}
	})
}
