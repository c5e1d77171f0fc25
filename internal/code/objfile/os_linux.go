package objfile

import (
	"os"
	"syscall"
)

// openFlags keep an open from blocking if the path has just become a FIFO.
const openFlags = os.O_RDONLY | syscall.O_NONBLOCK | syscall.O_NOCTTY

func fileID(info os.FileInfo) (dev, inode uint64) {
	if st, ok := info.Sys().(*syscall.Stat_t); ok {
		return uint64(st.Dev), st.Ino //nolint:unconvert // Dev has 32 bits on MIPS
	}
	return 0, 0
}
