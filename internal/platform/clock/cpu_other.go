//go:build !unix && !windows

package clock

import "time"

// ProcessCPU returns 0, since this system has no CPU clock.
func ProcessCPU() time.Duration { return 0 }
