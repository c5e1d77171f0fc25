package testenv

import (
	"os"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

var foreground struct {
	sync.Mutex
	users   int
	wasIdle bool
}

// Foreground puts this process, and the children that it starts meanwhile, ahead of the other tests
// until done is called. It does something only if the tests run under "chrt --idle", as in CI.
//
// A higher priority would not do. A thread that has to wait gets its processor at a tick, and then
// no tick finds it while it is young. Only an idle task gives way at once.
func Foreground() (done func()) {
	foreground.Lock()
	defer foreground.Unlock()
	if foreground.users++; foreground.users == 1 {
		// Not sched_getattr, for which a test's seccomp filter may kill.
		const policyField = 41
		stat, _ := os.ReadFile("/proc/thread-self/stat")
		fields := strings.Fields(string(stat[strings.LastIndexByte(string(stat), ')')+1:])) // from the third
		if foreground.wasIdle = len(fields) > policyField && fields[policyField-3] == strconv.Itoa(unix.SCHED_IDLE); foreground.wasIdle {
			setPolicy(unix.SCHED_NORMAL)
		}
	}
	return func() {
		foreground.Lock()
		defer foreground.Unlock()
		if foreground.users--; foreground.users == 0 && foreground.wasIdle {
			setPolicy(unix.SCHED_IDLE)
		}
	}
}

func setPolicy(policy uint32) {
	for range 2 { // the second time for threads that began during the first
		threads, _ := os.ReadDir("/proc/self/task")
		for _, thread := range threads {
			tid, _ := strconv.Atoi(thread.Name())
			_ = unix.SchedSetAttr(tid, &unix.SchedAttr{Policy: policy}, 0) // it may have ended
		}
	}
}
