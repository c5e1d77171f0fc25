// Package load is work whose stacks and length are known. Lengths are in CPU time, so
// a busy machine changes no answer.
package load

import (
	"context"
	"reflect"
	"runtime"
	"time"

	"github.com/selfperf/selfperf/internal/platform/clock"
)

// For repeats step until the process has used d more of CPU time. A step should take
// about a millisecond.
//
//go:noinline
func For(d time.Duration, step func()) {
	for end := clock.ProcessCPU() + d; clock.ProcessCPU() < end; {
		step()
	}
}

// Until computes until ctx is done.
//
//go:noinline
func Until(ctx context.Context) {
	for ctx.Err() == nil {
		Compute()
	}
}

// Spin computes for about n nanoseconds, in a leaf that has no frame.
//
//go:noinline
//go:norace
func Spin(n int) uint64 {
	x := uint64(n)
	for range n {
		x = x*6364136223846793005 + 1
	}
	return x
}

// InSpin reports whether pc is one of Spin's instructions.
func InSpin(pc uint64) bool {
	f := runtime.FuncForPC(uintptr(pc))
	return f != nil && f.Entry() == reflect.ValueOf(Spin).Pointer()
}

// Compute is a step in Go: Spin, called by Compute.
//
//go:noinline
func Compute() { _ = Spin(1e6) }
