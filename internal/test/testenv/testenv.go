// Package testenv tells tests what this machine has. A test that lacks something
// skips with the reason. In CI, which installs all that can be installed, only
// missing hardware skips, and any other lack fails.
package testenv

import (
	"fmt"
	"os"
	"os/exec"
	"testing"
)

// Lacks ends a test that cannot run without some privilege, tool or file.
func Lacks(tb testing.TB, format string, args ...any) {
	tb.Helper()
	reason := fmt.Sprintf(format, args...)
	if os.Getenv("SELFPERF_TEST_NO_SKIP") != "" {
		tb.Fatalf("this run must provide what tests need: %s", reason)
	}
	tb.Skip(reason)
}

// LacksHardware ends a test that needs another processor than this one.
func LacksHardware(tb testing.TB, format string, args ...any) {
	tb.Helper()
	tb.Skipf("missing hardware: "+format, args...)
}

// Tool returns the path of a program that the test needs.
func Tool(tb testing.TB, name string) string {
	tb.Helper()
	path, err := exec.LookPath(name)
	if err != nil {
		Lacks(tb, "%s is not installed", name)
	}
	return path
}

// Root ends the test unless it runs as root.
func Root(tb testing.TB) {
	tb.Helper()
	if os.Geteuid() != 0 {
		Lacks(tb, "needs root")
	}
}

// Run runs a command that must succeed, and returns all that it printed.
func Run(tb testing.TB, name string, args ...string) string {
	tb.Helper()
	out, err := exec.CommandContext(tb.Context(), Tool(tb, name), args...).CombinedOutput()
	if err != nil {
		tb.Fatalf("%s %q: %v\n%s", name, args, err, out)
	}
	return string(out)
}

// Emulated reports whether the test runs in a guest of internal/test/qemu.
func Emulated() bool { return os.Getenv("SELFPERF_TEST_EMULATED") != "" }
