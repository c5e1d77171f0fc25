//go:build linux && !amd64 && !arm64

package host

import "golang.org/x/sys/unix"

// spawn is not written for architectures where no engine needs its answers.
func spawn(uintptr, *step, int) (pid int) { return -int(unix.ENOSYS) }
