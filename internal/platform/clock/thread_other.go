//go:build !linux

package clock

import "time"

// ThreadCPU is always false here: only Linux has a clock for each thread id.
func ThreadCPU(int) (time.Duration, bool) { return 0, false }
