package load

import (
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/selfperf/selfperf/internal/platform/clock"
)

// TimerCost has many timers expire in one interrupt of the calling thread, and returns the
// nanoseconds that each takes. One alone would be lost in the interrupt's own cost.
func TimerCost() (float64, error) {
	const timers, rounds = 500, 41
	var fds [timers]int
	for i := range fds {
		fd, err := unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_CLOEXEC)
		if err != nil {
			return 0, err
		}
		defer unix.Close(fd)
		fds[i] = fd
	}
	var gaps []int64
	for range rounds {
		due := clock.Monotonic() + int64(2*time.Millisecond)
		for _, fd := range fds {
			if err := unix.TimerfdSettime(fd, unix.TFD_TIMER_ABSTIME, &unix.ItimerSpec{Value: unix.NsecToTimespec(due)}, nil); err != nil {
				return 0, err
			}
		}
		var longest int64
		watchGaps(time.Duration(due-clock.Monotonic())+200*time.Microsecond, func(from, to int64) {
			if to > due {
				longest = max(longest, to-from)
			}
		})
		gaps = append(gaps, longest)
	}
	slices.Sort(gaps)
	return float64(gaps[rounds/2]) / timers, nil
}
