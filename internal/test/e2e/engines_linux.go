package e2e

import (
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/selfperf/selfperf/internal/platform/host"
	"github.com/selfperf/selfperf/internal/test/testenv"
	"github.com/selfperf/selfperf/profiler"
)

// AllEngines lists the engines, best first.
var AllEngines = []profiler.Engine{profiler.EngineBPF, profiler.EnginePerf, profiler.EngineTimer, profiler.EngineRuntime}

// TickOnly allows the BPF probe and no perf event, as Debian's and Ubuntu's defaults do.
var TickOnly = testenv.Limits{
	Nobody: true, Caps: []uintptr{unix.CAP_PERFMON, unix.CAP_BPF, unix.CAP_SYSLOG},
	Calls: []uint32{unix.SYS_PERF_EVENT_OPEN}, Action: testenv.Errno(unix.EACCES),
}

// Allowed says, from the rights alone, whether an engine should run.
func Allowed(engine profiler.Engine) bool {
	switch r := host.Check(); engine {
	case profiler.EngineBPF:
		if r.Safe.BPF != nil || !r.Caps.BPF() {
			return false
		}
		const noCommand = 1 << 20
		_, _, errno := unix.Syscall(unix.SYS_BPF, noCommand, 0, 0)
		return errno == unix.EINVAL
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
