// Package e2e lets tests profile loads whose true answer is known, through the public
// API, and read the pprof files back. The suites are the packages beneath it.
//
// Tests profile their own process, so one suite serves every way of building it, and
// runs in a guest that has no compiler.
package e2e

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"testing"
	"time"

	"go.opentelemetry.io/otel/attribute"

	"github.com/selfperf/selfperf/internal/platform/clock"
	"github.com/selfperf/selfperf/profiler"
)

// Run is a profiler under test.
type Run struct {
	*profiler.Profiler
	tb    testing.TB
	dir   string
	log   bytes.Buffer
	began time.Duration
}

// Result is what a profiler wrote and said.
type Result struct {
	Events map[string]Samples // of all intervals
	Status profiler.Status
	// CPU is the process's CPU time from the return of Start to the call of Stop.
	CPU time.Duration
	Log string
}

// Try starts a profiler that writes only files, and is stopped with the test. A setting that
// cannot be followed is an error, even where Start goes on without it.
func Try(tb testing.TB, opts ...profiler.Option) (*Run, error) {
	tb.Helper()
	tb.Setenv("OTEL_PROFILES_EXPORTER", "none")
	r := &Run{tb: tb, dir: tb.TempDir()}
	var err error
	r.Profiler, err = profiler.Start(append([]profiler.Option{
		profiler.WithOutput(r.dir), profiler.WithInterval(time.Hour), profiler.WithLogger(slog.New(slog.NewTextHandler(&r.log, nil))),
	}, opts...)...)
	tb.Cleanup(func() { _ = r.Stop(context.Background()) })
	for _, gap := range r.Status().Missing {
		if gap.Fault {
			_ = r.Stop(context.Background())
			return r, errors.New(gap.String())
		}
	}
	r.began = clock.ProcessCPU()
	return r, err
}

// Start is [Try] for a profiler that must start.
func Start(tb testing.TB, opts ...profiler.Option) *Run {
	tb.Helper()
	r, err := Try(tb, opts...)
	if err != nil {
		tb.Fatal(err)
	}
	return r
}

// Finish stops the profiler and reads its files.
func (r *Run) Finish() *Result {
	r.tb.Helper()
	r.Status() // reads the samples that wait, which Stop would do after the clock was read
	cpu := clock.ProcessCPU() - r.began
	if err := r.Stop(context.Background()); err != nil {
		r.tb.Fatal(err)
	}
	return &Result{Events: ReadDir(r.tb, r.dir), Status: r.Status(), CPU: cpu, Log: r.log.String()}
}

// Dir returns the folder of the profiler's files.
func (r *Run) Dir() string { return r.dir }

// Profile profiles one call of load.
func Profile(tb testing.TB, load func(), opts ...profiler.Option) *Result {
	tb.Helper()
	r := Start(tb, opts...)
	load()
	return r.Finish()
}

// Unbudgeted is for tests that are not about the overhead budget, and name no rate or no
// engine. It keeps the budget from changing either.
func Unbudgeted() profiler.Option { return profiler.WithOverheadBudget(1) }

// TagKey is the key of the tag that [Tag] sets.
const TagKey = "load"

// Tag runs f under a tag.
func Tag(value string, f func()) {
	profiler.Do(context.Background(), func(context.Context) { f() }, attribute.String(TagKey, value))
}

// ReadDir reads all profiles in a folder, by event.
func ReadDir(tb testing.TB, dir string) map[string]Samples {
	tb.Helper()
	files, err := filepath.Glob(filepath.Join(dir, "*.pb.gz"))
	if err != nil {
		tb.Fatal(err)
	}
	events := make(map[string]Samples)
	for _, file := range files {
		data, err := os.ReadFile(file)
		if err != nil {
			tb.Fatal(err)
		}
		event, samples := Parse(tb, data)
		events[event] = append(events[event], samples...)
	}
	return events
}
