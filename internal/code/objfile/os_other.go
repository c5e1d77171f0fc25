//go:build !linux

package objfile

import "os"

const openFlags = os.O_RDONLY

func fileID(os.FileInfo) (dev, inode uint64) { return 0, 0 }
