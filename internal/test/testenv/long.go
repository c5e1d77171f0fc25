package testenv

import (
	"os"
	"testing"
)

// Long ends a test that takes minutes from a cold build cache, unless
// SELFPERF_TEST_LONG asks for those, as CI does.
func Long(tb testing.TB) {
	tb.Helper()
	if os.Getenv("SELFPERF_TEST_LONG") == "" {
		Lacks(tb, "a long test: set SELFPERF_TEST_LONG=1")
	}
}
