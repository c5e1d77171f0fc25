//go:build !linux || !(amd64 || arm64)

package goruntime

// There is no list of goroutines here, and so no lookout.

func (l *Lookout) run()                           { l.loop() }
func futexWait(*uint32, uint32, int64, *[2]int64) {}
func futexWake(*uint32)                           {}
func threadCPU(int32, *[2]int64) uint64           { return 0 }
func writeEvent(int, *[2]int64)                   {}
