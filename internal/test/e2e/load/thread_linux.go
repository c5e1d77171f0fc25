package load

import (
	"runtime"
	"time"

	"github.com/selfperf/selfperf/internal/platform/clock"
)

// OnThread is [For] by the clock of the caller's thread, for loads beside which others run.
// It returns the CPU time that it used.
//
//go:noinline
func OnThread(d time.Duration, step func()) (used time.Duration) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	began, _ := clock.ThreadCPU(0)
	for used < d {
		step()
		now, _ := clock.ThreadCPU(0)
		used = now - began
	}
	return used
}
