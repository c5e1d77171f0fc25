//go:build linux || darwin || freebsd

package disk

import "golang.org/x/sys/unix"

//nolint:unconvert // The fields' types differ by system.
func usageOf(dir string) usage {
	var s unix.Statfs_t
	if unix.Statfs(dir, &s) != nil {
		return usage{}
	}
	block := uint64(s.Bsize)
	return usage{uint64(max(s.Bavail, 0)) * block, uint64(s.Blocks) * block, uint64(max(s.Ffree, 0)), uint64(s.Files)}
}
