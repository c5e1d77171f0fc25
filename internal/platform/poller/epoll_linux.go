package poller

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// clearEpoll takes all ready events off an edge-triggered epoll descriptor. It cannot
// block, so it does not tell the scheduler, which would wake the runtime's monitor.
func clearEpoll(epoll int) {
	var events [64]unix.EpollEvent
	for n := len(events); n == len(events); {
		// The kernel writes no more than the length that it is given. An error is -1.
		r, _, _ := unix.RawSyscall6(unix.SYS_EPOLL_PWAIT, uintptr(epoll), uintptr(unsafe.Pointer(&events)), uintptr(len(events)), 0, 0, 0)
		n = int(r)
	}
}
