package clock

import (
	"os"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// Tick returns the length of the scheduler's tick, at which the kernel checks CPU timers.
func Tick() time.Duration { return tick() }

var tick = sync.OnceValue(func() time.Duration {
	var resolution unix.Timespec
	if unix.ClockGetres(unix.CLOCK_MONOTONIC_COARSE, &resolution) != nil || resolution.Nano() < int64(100*time.Microsecond) {
		return 10 * time.Millisecond // a sandbox's coarse clock may be the fine one
	}
	return time.Duration(resolution.Nano())
})

// NamespaceOffset returns what must be added to the kernel's own time stamps, in perf records
// and in BPF, to put them on [Monotonic]. It is 0 outside a time namespace.
func NamespaceOffset() int64 { return namespaceOffset() }

var namespaceOffset = sync.OnceValue(func() int64 {
	text, _ := os.ReadFile("/proc/self/timens_offsets") // missing where there are no such namespaces
	fields := strings.Fields(string(text))              // the first line is the monotonic clock's: its name, seconds, nanoseconds
	if len(fields) < 3 {
		return 0
	}
	offset, _ := time.ParseDuration(fields[1] + "s")
	nanoseconds, _ := strconv.ParseInt(fields[2], 10, 64)
	return int64(offset) + nanoseconds
})
