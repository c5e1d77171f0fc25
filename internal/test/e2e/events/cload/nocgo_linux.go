//go:build !cgo

package cload

import "testing"

// Need ends a test in a build without cgo, which is a case of its own and no lack.
func Need(tb testing.TB) { tb.Skip("built without cgo") }

// Chain must follow Need.
func Chain() { panic("no cgo") }

// Lock must follow Need.
func Lock() { panic("no cgo") }

// Unlock must follow Need.
func Unlock() { panic("no cgo") }

// WithZlib skips the test.
func WithZlib(tb testing.TB, _ func(step func())) { Need(tb) }
