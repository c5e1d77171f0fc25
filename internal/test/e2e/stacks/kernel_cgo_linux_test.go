//go:build cgo && (amd64 || arm64)

package stacks

import (
	"os"
	"runtime"
	"testing"

	"github.com/selfperf/selfperf/internal/test/e2e"
	"github.com/selfperf/selfperf/internal/test/e2e/stacks/cload"
	"github.com/selfperf/selfperf/internal/test/testenv"
	"github.com/selfperf/selfperf/profiler"
)

func TestKernelToC(t *testing.T) {
	zero, err := os.Open("/dev/zero")
	must(t, err)
	defer zero.Close()
	buffer := make([]byte, 1<<20)
	withKernelFrames(t, func(t *testing.T, m *testenv.Measurement, r rig) {
		cpu := r.profile(t, func() { cload.Read(t, zero.Fd(), buffer) }, func() { cload.Touch(t) })
		checkKernel(m, cpu, "vfs_read", "cs_read", "runtime.cgocall", "cload.Read", "load.For")
		checkKernel(m, cpu, "handle_mm_fault", "cs_write_pages", "cs_touch", "cload.Touch", "load.For")
	})
}

func TestPageFaultsInC(t *testing.T) {
	pageFaults(t, "", func() { cload.Touch(t) }, func(m *testenv.Measurement, engine profiler.Engine, faults e2e.Samples) {
		passes := wholeWith("cs_write_pages", "cs_touch", "runtime.cgocall", "cload.Touch", "testing.tRunner")
		if engine == profiler.EnginePerf {
			// Without a probe, only frame pointers lead to the goroutine. On arm64 they never
			// do, and this C is free to use the register.
			passes = func(s e2e.Sample) bool {
				return s.Has("cs_write_pages", "cs_touch", "runtime.asmcgocall") &&
					(s.Has("cload.Touch", "testing.tRunner") && runtime.GOARCH == "amd64" || s.Frames[len(s.Frames)-1].Name == gap)
			}
		}
		nearlyAll(m, "from C", faults.With("cs_write_pages"), passes)
	})
}
