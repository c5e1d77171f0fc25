// Package native has the C of the handler's tests.
package native

// void handle(void);
// void restore(void);
// int caught(int on_thread);
// int start_thread(void);
// void stop_thread(void);
// void read_then_call(int fd);
import "C"

// Handle installs a SIGURG handler without SA_RESTART, which counts and then calls
// the one before it.
func Handle() { C.handle() }

// Restore undoes Handle.
func Restore() { C.restore() }

// Caught returns how many signals that handler got on Go's threads.
func Caught() int { return int(C.caught(0)) }

// CaughtOnThread returns how many it got on the thread of StartThread.
func CaughtOnThread() int { return int(C.caught(1)) }

// StartThread returns the ID of a new thread that spins 128 KiB down its stack, or 0.
func StartThread() int { return int(C.start_thread()) }

// StopThread ends that thread.
func StopThread() { C.stop_thread() }

var callback func()

//export callBack
func callBack() { callback() }

// ReadThenCall waits in C for a byte, and calls f from there.
func ReadThenCall(fd int, f func()) {
	callback = f
	C.read_then_call(C.int(fd))
}
