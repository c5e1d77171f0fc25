//go:build !linux

package objfile

import "os"

func openFile(path string, _ uint64) (*os.File, error) { return os.Open(path) }

func fileID(os.FileInfo) (dev, inode uint64) { return 0, 0 }
