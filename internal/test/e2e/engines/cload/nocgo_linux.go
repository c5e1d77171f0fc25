//go:build !cgo

package cload

import (
	"testing"
	"time"
)

// Need ends a test in a build without cgo. That build is a case of its own, so this
// is no lack that CI should make up for.
func Need(tb testing.TB) { tb.Skip("built without cgo") }

// Bzip2 skips the test.
func Bzip2(tb testing.TB) func() {
	Need(tb)
	return nil
}

// Thread skips the test.
func Thread(tb testing.TB, _ time.Duration) time.Duration {
	Need(tb)
	return 0
}
