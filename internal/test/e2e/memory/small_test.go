package memory

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/selfperf/selfperf/internal/test/testenv"
)

// A test's own binary has all of runtime/pprof, and so the types of the runtime's records.
func TestAProgramWithoutPprofHasWholeStacks(t *testing.T) {
	t.Setenv("SELFPERF_EVENTS", "heap,allocs,mutex,block,goroutine")
	t.Setenv("SELFPERF_OUTPUT", t.TempDir())
	status := testenv.Run(t, "go", "run", "-buildvcs=false", "./testdata/small")
	if !strings.Contains(status, "goroutine") || strings.Contains(status, "deep stacks") {
		t.Error(status)
	}
}

// Each of these is a large part of what the profiler may add to a program.
func TestAProgramLinksOnlyWhatItUses(t *testing.T) {
	program := filepath.Join(t.TempDir(), "small")
	testenv.Run(t, "go", "build", "-buildvcs=false", "-o", program, "./testdata/small")
	symbols := testenv.Run(t, "go", "tool", "nm", program)
	if !strings.Contains(symbols, "/profiler.start") {
		t.Fatal("the program has no symbols")
	}
	for _, unused := range []string{
		"explain.Explain", "wall.(*follower).Poll", " debug/elf.", " debug/dwarf.", "google.golang.org/", "github.com/google/pprof", " fmt.(*ss).",
	} {
		if strings.Contains(symbols, unused) {
			t.Errorf("the program has %s", unused)
		}
	}
}
