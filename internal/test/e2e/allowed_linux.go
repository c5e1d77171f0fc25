package e2e

import (
	"github.com/selfperf/selfperf/internal/platform/host"
	"github.com/selfperf/selfperf/profiler"
)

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
