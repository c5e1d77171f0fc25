package clock

import _ "unsafe" // for go:linkname

// Monotonic returns nanoseconds on the clock of all samples, which on Linux is
// CLOCK_MONOTONIC.
//
//go:nosplit
//go:norace
func Monotonic() int64 { return nanotime() }

// The runtime keeps this name open to other packages: see go.dev/issue/67401.
//
//go:linkname nanotime runtime.nanotime
func nanotime() int64
