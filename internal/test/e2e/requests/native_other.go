//go:build !cgo || !linux

package requests

import "time"

// HasC says whether the functions here can be called.
const HasC = false

// SpinInC needs cgo.
func SpinInC(time.Duration) { panic("built without cgo") }

// WaitInC needs cgo.
func WaitInC(uintptr) bool { panic("built without cgo") }
