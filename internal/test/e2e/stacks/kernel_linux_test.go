//go:build amd64 || arm64

package stacks

import (
	"os"
	"runtime"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/selfperf/selfperf/internal/platform/host"
	"github.com/selfperf/selfperf/internal/test/e2e"
	"github.com/selfperf/selfperf/internal/test/e2e/load"
	"github.com/selfperf/selfperf/internal/test/testenv"
	"github.com/selfperf/selfperf/profiler"
)

//go:noinline
//go:norace
func writePages(pages []byte) {
	for i := 0; i < len(pages); i += 4096 {
		pages[i] = 1
	}
}

// touch faults in fresh pages.
//
//go:noinline
func touch(t *testing.T) {
	pages, err := unix.Mmap(-1, 0, 1<<20, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
	must(t, err)
	writePages(pages)
	must(t, unix.Munmap(pages))
}

//go:noinline
func touchDeep(t *testing.T, depth int) {
	if depth == 0 {
		touch(t)
		return
	}
	touchDeep(t, depth-1)
}

func must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

// withKernelFrames runs a test on each engine that gives them.
func withKernelFrames(t *testing.T, test rigTest) {
	if err := host.Check().Kernel; err != nil {
		testenv.Lacks(t, "cannot sample the kernel: %v", err)
	}
	onEngines(t, func(t *testing.T, m *testenv.Measurement, r rig) {
		r.kernel = true
		test(t, m, r)
	}, profiler.EngineBPF, profiler.EnginePerf)
}

// checkKernel holds samples in the kernel to a function there, and to their user frames.
func checkKernel(m *testenv.Measurement, samples e2e.Samples, function string, user ...string) {
	if host.Check().KernelSymbols() != nil {
		function = "[kernel]"
	}
	samples = samples.With(function, user[0])
	nearlyAll(m, "from "+function, samples, wholeWith(user...))
	all(m, "the kernel's frames first, and no marker", samples, func(s e2e.Sample) bool {
		inKernel := func(f e2e.Frame) bool { return f.Is("@[kernel.kallsyms]") }
		end := slices.IndexFunc(s.Frames, func(f e2e.Frame) bool { return !inKernel(f) })
		// A context marker would be a frame without a name.
		return end > 0 && s.Frames[end-1].Name != "" && !slices.ContainsFunc(s.Frames[end:], inKernel)
	})
}

func TestKernelToGo(t *testing.T) {
	withKernelFrames(t, func(t *testing.T, m *testenv.Measurement, r rig) {
		cpu := r.profile(t, load.OpenZero(t).Read, func() { touch(t) })
		checkKernel(m, cpu, "vfs_read", "syscall.Read", "load.(*ZeroReader).Read", "load.For")
		checkKernel(m, cpu, "handle_mm_fault", "stacks.writePages", "stacks.touch", "load.For")
	})
}

func TestHiddenKernelAddresses(t *testing.T) {
	if !(testenv.Limits{Nobody: true, Caps: []uintptr{unix.CAP_PERFMON}}).Inside(t) {
		return
	}
	if host.Check().KernelSymbols() == nil {
		t.Skip("this kernel shows its addresses to everyone")
	}
	withKernelFrames(t, func(t *testing.T, m *testenv.Measurement, r rig) {
		all(m, "one kernel frame", r.profile(t, load.OpenZero(t).Read).Where(e2e.Sample.InKernel), func(s e2e.Sample) bool {
			return s.Frames[0].Name == "[kernel]" && !s.Frames[1].Is("@[kernel.kallsyms]")
		})
	})
}

// pageFaults runs a test with the page faults of a load, on each engine that counts
// them. The perf engine has no probe for these.
func pageFaults(t *testing.T, terms string, step func(), test func(*testenv.Measurement, profiler.Engine, e2e.Samples)) {
	if err := host.Check().Perf; err != nil {
		testenv.Lacks(t, "cannot open perf events: %v", err)
	}
	onEngines(t, func(t *testing.T, m *testenv.Measurement, r rig) {
		result := e2e.Profile(t, func() {
			for range 40 {
				step()
			}
		}, profiler.WithEngine(r.engine), profiler.WithEvents("page-faults:u/period=97"+terms+"/"))
		test(m, r.engine, judged(only(t, result)))
	}, profiler.EngineBPF, profiler.EnginePerf)
}

func TestPageFaultsInGo(t *testing.T) {
	const depth = 60 // more than the kernel's copy of the stack holds, and less than its chain
	terms := ""
	if oldARM64() {
		terms = ",call-graph=dwarf"
	}
	pageFaults(t, terms, func() { touchDeep(t, depth) }, func(m *testenv.Measurement, _ profiler.Engine, faults e2e.Samples) {
		want := slices.Concat([]string{"stacks.writePages", "stacks.touch"}, slices.Repeat([]string{"stacks.touchDeep"}, depth+1))
		nearlyAll(m, "every frame once", faults.With("stacks.writePages"), func(s e2e.Sample) bool {
			return s.Whole() && s.Has(append(want, "testing.tRunner")...) && !s.Has(append(want, "stacks.touchDeep")...)
		})
	})
}

// oldARM64 reports whether the kernel refuses to follow Go's frame pointers.
func oldARM64() bool {
	release, _ := os.ReadFile("/proc/sys/kernel/osrelease")
	return runtime.GOARCH == "arm64" && strings.HasPrefix(string(release), "5.10.")
}
