//go:build amd64 || arm64

package leak

import (
	"log/slog"
	"os"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/selfperf/selfperf/profiler"
)

func TestARunningProfilerIsALeakOfEachKind(t *testing.T) {
	t.Setenv("OTEL_PROFILES_EXPORTER", "none")
	before, err := Measure()
	if err != nil {
		t.Fatal(err)
	}
	p, err := profiler.Start(profiler.WithEngine(profiler.EngineTimer), profiler.WithLogger(slog.New(slog.DiscardHandler)))
	if err != nil {
		t.Fatal(err)
	}
	ballast := make([]byte, 2*heapSlack)
	kinds := []string{"descriptors", "memory", "goroutines"}
	for kind, needs := range map[string]string{"timers": "/proc/self/timers", "mappings": "/sys/kernel/mm/transparent_hugepage"} {
		if _, err := os.Stat(needs); err == nil {
			kinds = append(kinds, kind)
		}
	}
	err = before.Check(0)
	runtime.KeepAlive(ballast)
	for _, kind := range kinds {
		if err == nil || !strings.Contains(err.Error(), "leaked "+kind) {
			t.Errorf("no leak of %s in: %v", kind, err)
		}
	}
	if err := p.Stop(t.Context()); err != nil {
		t.Fatal(err)
	}
	if err := before.Check(time.Minute); err != nil {
		t.Error(err)
	}
}
