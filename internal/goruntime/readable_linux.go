//go:build amd64 || arm64

package goruntime

import "syscall"

// mayRead is false if the kernel cannot read some of a few bytes. A crash reporter or a debugger
// gets a fault before [guard] does, so ask first where a bad address is to be expected.
//
// rt_sigprocmask reads its set before it refuses an unknown operation, and the runtime needs that
// call, so any seccomp filter allows it.
func mayRead(addr, size uint64) bool {
	const unknownOperation, setSize = ^uintptr(0), 8
	for _, at := range [...]uint64{addr, addr + size - 1} {
		word := uintptr(at &^ (setSize - 1))
		if _, _, errno := syscall.RawSyscall6(syscall.SYS_RT_SIGPROCMASK, unknownOperation, word, 0, setSize, 0, 0); word == 0 || errno == syscall.EFAULT {
			return false
		}
	}
	return true
}
