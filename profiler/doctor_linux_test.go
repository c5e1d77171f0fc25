//go:build amd64 || arm64

package profiler

import (
	"os"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/selfperf/selfperf/internal/platform/host"
	"github.com/selfperf/selfperf/internal/test/testenv"
)

func TestDoctor(t *testing.T) {
	calls := []uint32{unix.SYS_PERF_EVENT_OPEN, unix.SYS_BPF, unix.SYS_PROCESS_VM_READV}
	const yes = ""
	for name, c := range map[string]struct {
		limits  testenv.Limits
		fixes   map[string]string // for each feature, a part of its fix
		has, no string            // events
	}{
		"nobody": {
			testenv.Limits{Nobody: true},
			map[string]string{"bpf engine": "CAP_BPF", "perf engine": yes, "timer engine": yes, "kernel frames": "CAP_PERFMON", "kernel symbols": "CAP_SYSLOG"},
			"page-faults", "context-switches",
		},
		"capabilities": {
			testenv.Limits{Nobody: true, Caps: []uintptr{unix.CAP_PERFMON, unix.CAP_BPF}},
			map[string]string{"bpf engine": yes, "kernel frames": yes},
			"context-switches", "",
		},
		"tracefs": {testenv.Limits{Tracefs: true}, map[string]string{"tracepoints": yes}, "sched:sched_switch", ""},
		"container": {
			testenv.Limits{Calls: calls, Action: testenv.Errno(unix.EPERM)},
			map[string]string{"perf engine": "--cap-add PERFMON", "timer engine": yes},
			"cpu", "page-faults",
		},
		"killing_filter": {
			testenv.Limits{Calls: calls, Action: unix.SECCOMP_RET_KILL_PROCESS},
			map[string]string{"bpf engine": "SystemCallFilter=bpf", "hardware events": "SystemCallFilter=perf_event_open", "timer engine": yes},
			"cpu", "page-faults",
		},
	} {
		t.Run(name, func(t *testing.T) {
			if paranoid := host.Settings().Paranoid; c.limits.Nobody && paranoid != 2 {
				t.Skipf("the answers are for kernel.perf_event_paranoid at 2, and it is %d", paranoid)
			}
			if !c.limits.Inside(t) {
				return
			}
			before, _ := os.ReadDir("/proc/self/fd")
			report, events := Doctor(), AvailableEvents()
			for name, fix := range c.fixes {
				f := report.Features[slices.IndexFunc(report.Features, func(f Feature) bool { return f.Name == name })]
				if f.Available != (fix == yes) || !strings.Contains(f.Fix, fix) {
					t.Errorf("got %+v, want the fix %q", f, fix)
				}
			}
			if !slices.Contains(events, c.has) || slices.Contains(events, c.no) {
				t.Errorf("want %q and not %q in %v", c.has, c.no, events)
			}
			if after, _ := os.ReadDir("/proc/self/fd"); len(after) != len(before) {
				t.Errorf("%d descriptors became %d", len(before), len(after))
			}
		})
	}
}
