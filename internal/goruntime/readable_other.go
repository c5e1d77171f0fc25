//go:build !linux || !(amd64 || arm64)

package goruntime

func mayRead(addr, _ uint64) bool { return addr != 0 }
