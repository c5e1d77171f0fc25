package goprof

import (
	"golang.org/x/sys/unix"

	"github.com/selfperf/selfperf/internal/platform/clock"
)

// stopProcessTimer stops the process-wide timer that the runtime sets beside those of
// its threads. That one outlives exec, and its SIGPROF then kills the new program. It
// samples only threads that run no Go, whose time goes to [unsampled] without it.
//
// Where threads cannot have timers, it samples them all, and stays.
func stopProcessTimer() {
	if timer, err := clock.NewThreadTimer(unix.Getpid(), unix.SIGPROF, 0); err == nil {
		_ = timer.Delete()
		_, _ = unix.Setitimer(unix.ItimerProf, unix.Itimerval{}) // it fails only for bad arguments
	}
}
