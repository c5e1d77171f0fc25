//go:build !linux && !darwin && !freebsd && !windows

package disk

func usageOf(string) usage { return usage{} }
