package clock

import (
	"runtime"
	"time"
)

// CPUTimeOf returns the CPU time that f takes, which only a thread can tell. Outside
// Linux it is 0.
func CPUTimeOf(f func()) time.Duration {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	before, _ := ThreadCPU(0)
	f()
	after, _ := ThreadCPU(0)
	return after - before
}
