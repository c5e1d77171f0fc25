//go:build cgo && (amd64 || arm64)

package stacks

import (
	"path"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/selfperf/selfperf/internal/test/e2e"
	"github.com/selfperf/selfperf/internal/test/e2e/stacks/cload"
	"github.com/selfperf/selfperf/internal/test/testenv"
)

// ours returns a stack's gaps, and its frames from package cload, its C and its loop.
func ours(s e2e.Sample) (names []string) {
	for _, f := range s.Frames {
		name := path.Base(f.Name)
		switch {
		case strings.HasPrefix(name, "cload._Cfunc_") || strings.Contains(name, ".func"):
		case name == gap || strings.HasPrefix(name, "cs_") || strings.HasPrefix(name, "cload.") || strings.HasPrefix(name, "load."):
			names = append(names, name)
		}
	}
	return names
}

// checkOurs holds the samples that have the first of these frames to all of them, with
// no other of ours between. Those of a goroutine must reach the test's.
func checkOurs(m *testenv.Measurement, what string, samples e2e.Samples, frames string) {
	want := strings.Fields(frames)
	samples = samples.With(want[0])
	all(m, what+": only true frames above "+want[0], samples, func(s e2e.Sample) bool {
		got := ours(s)
		return fits(got[slices.Index(got, want[0]):], want)
	})
	nearlyAll(m, what+": whole above "+want[0], samples, func(s e2e.Sample) bool {
		return s.Whole() && s.Has("load.For") == s.Has("testing.tRunner")
	})
}

const plainFrames = "cs_spin cs_never_returns cs_ends_in_call cs_alloca cs_plain "

func TestNative(t *testing.T) {
	junks := map[string]cload.Junk{"none": cload.NoJunk, "unmapped": cload.Unmapped, "odd": cload.Odd, "itself": cload.PointsAtItself}
	onEachEngine(t, func(t *testing.T, m *testenv.Measurement, r rig) {
		cpu := r.run(t, func() {
			r.work("plain", cload.Plain)
			r.work("calls", cload.Calls)
			r.work("callbacks", cload.Callbacks)
			r.work("large", cload.Large)
			for name, junk := range junks {
				r.work(name, func() { cload.Nested(junk) })
			}
		})

		checkOurs(m, "alloca and noreturn", cpu.Tagged("plain"), plainFrames+"cload.Plain load.For")
		checkOurs(m, "short calls", cpu.Tagged("calls"), "cload.Calls load.For")
		nearlyAll(m, "short calls: whole", cpu.Tagged("calls"), wholeWith("load.For"))
		checkOurs(m, "short callbacks", cpu.Tagged("callbacks"), "cs_enter cload.Callbacks load.For")
		nearlyAll(m, "short callbacks: C between", cpu.Tagged("callbacks").With("runtime.cgocallback"),
			wholeWith("runtime.cgocallback", "crosscall2", "cs_enter", "runtime.cgocall"))
		all(m, "larger than the copy: both ends", cpu.Tagged("large").With("cs_spin"), func(s e2e.Sample) bool {
			return s.Has("cs_spin", "cs_large", "cs_large", gap, "runtime.cgocall", "cload.Large", "load.For", "testing.tRunner")
		})
		for name, junk := range junks {
			what, level := "callbacks with junk "+name, "cload.goReenter cs_junk cs_enter "
			if junk == cload.NoJunk {
				level = "cload.goReenter cs_enter "
			}
			checkOurs(m, what, cpu.Tagged(name), "load.Spin "+level+level+level+"cload.Nested load.For")
			checkOurs(m, what, cpu.Tagged(name), "cs_spin cs_enter "+level+level+"cload.Nested load.For")
		}
	})
}

func TestThreadsMadeByC(t *testing.T) {
	onEachProbe(t, func(t *testing.T, m *testenv.Measurement, r rig) {
		cpu := r.run(t, func() {
			for _, job := range []cload.Job{cload.Spins, cload.CallsGo, cload.TakesSignal} {
				cload.Thread(t, job, 2*r.length())
			}
		})
		checkOurs(m, "spins", cpu.With("cs_never_returns"), plainFrames+"cs_thread_main")
		checkOurs(m, "calls Go", cpu.With("cs_spin", "cs_enter"), "cs_spin cs_enter cs_thread_main")
		checkOurs(m, "calls Go", cpu, "load.Spin cload.goReenter cs_enter cs_thread_main")
		checkOurs(m, "takes a signal", cpu, "cs_handler cs_thread_main")
	})
}

func TestStackSizeReachesLargeStacks(t *testing.T) {
	r := onBestEngine()
	reached := func(terms string) int {
		r.terms = terms
		deepest := 0
		for _, s := range r.profile(t, cload.Large).With("cs_spin") {
			deepest = max(deepest, slices.Index(ours(s), gap))
		}
		return deepest
	}
	// Both end a third into a frame of 12 KiB, and one holds three more of those.
	if small, large := reached(",stack-size=16384"), reached(",stack-size=53248"); small < 3 || large != small+3 {
		t.Errorf("16 KiB hold %d frames and 52 KiB %d, want 3 or more, and 3 more", small, large)
	}
}

// Frame pointers cannot unwind this C, but both ends must be there.
func TestFramePointerMode(t *testing.T) {
	onEachEngine(t, func(t *testing.T, m *testenv.Measurement, r rig) {
		r.terms = ",call-graph=fp"
		cpu := r.profile(t, func() { cload.Nested(cload.Odd) })
		nearlyAll(m, "the Go callers", cpu.With("cs_spin"), func(s e2e.Sample) bool {
			return s.Has("cs_spin", "cload.goReenter", "cload.goReenter", "cload.Nested", "load.For", "testing.tRunner")
		})
		nearlyAll(m, "the Go callers of a callback", cpu.With("load.Spin"), func(s e2e.Sample) bool {
			return s.Has("load.Spin", "cload.goReenter", "cload.goReenter", "cload.goReenter", "cload.Nested", "load.For", "testing.tRunner")
		})
		if testenv.Emulated() {
			return // the guest has no compiler
		}
		step, _ := cload.Open(t, library(t, "fp", "-O0", "-fno-omit-frame-pointer")).Work("fp_work")
		frames := []string{"fp_outer", "fp_work", "cs_work"}
		if runtime.GOARCH == "amd64" { // gcc's leaves on arm64 have no record
			frames = append([]string{"fp_inner", "fp_hidden"}, frames...)
		}
		nearlyAll(m, "C with frame pointers", r.profile(t, step).With("fp_inner"), func(s e2e.Sample) bool {
			return s.Has(frames...) && s.Has("cs_work", "runtime.cgocall", "load.For")
		})
	})
}
