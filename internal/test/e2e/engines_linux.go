package e2e

import (
	"slices"
	"testing"

	"github.com/selfperf/selfperf/internal/platform/host"
	"github.com/selfperf/selfperf/internal/test/testenv"
	"github.com/selfperf/selfperf/profiler"
)

// AllEngines lists the engines, best first.
var AllEngines = []profiler.Engine{profiler.EngineBPF, profiler.EnginePerf, profiler.EngineTimer, profiler.EngineRuntime}

// Allowed says, from the rights alone, whether an engine should run.
func Allowed(engine profiler.Engine) bool {
	switch r := host.Check(); engine {
	case profiler.EngineBPF:
		return r.Kernel == nil && r.Safe.BPF == nil && r.Caps.BPF()
	case profiler.EnginePerf:
		return r.Perf == nil
	}
	return true
}

// OnEngines runs a subtest on each of the engines that this process may use. If it may use
// none, the test lacks a right.
func OnEngines(t *testing.T, test func(*testing.T, profiler.Engine), engines ...profiler.Engine) {
	t.Helper()
	if !slices.ContainsFunc(engines, Allowed) {
		testenv.Lacks(t, "the rights for one of the engines %v (perf events: %v)", engines, host.Check().Perf)
	}
	for _, engine := range engines {
		if Allowed(engine) {
			t.Run(string(engine), func(t *testing.T) { test(t, engine) })
		}
	}
}
