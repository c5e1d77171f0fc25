//go:build unix && !linux

package clock

import (
	"syscall"
	"time"
)

// ProcessCPU returns the CPU time of all threads, past and present.
func ProcessCPU() time.Duration {
	var usage syscall.Rusage
	if syscall.Getrusage(syscall.RUSAGE_SELF, &usage) != nil {
		return 0
	}
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}
