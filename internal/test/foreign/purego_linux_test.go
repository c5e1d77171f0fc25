package foreign

import (
	"cmp"
	"os"
	"path/filepath"
	"testing"

	"github.com/ebitengine/purego"

	"github.com/selfperf/selfperf/internal/test/e2e"
	"github.com/selfperf/selfperf/internal/test/e2e/load"
	"github.com/selfperf/selfperf/internal/test/testenv"
)

func TestPurego(t *testing.T) {
	// A guest has no compiler, and is given the library.
	given := os.Getenv("SELFPERF_TEST_LIBRARY")
	file := cmp.Or(given, filepath.Join(t.TempDir(), "libpure.so"))
	if given == "" {
		testenv.Run(t, "gcc", "-shared", "-fPIC", "-O2", "-fno-optimize-sibling-calls", "-DPREFIX=pure", "-o", file, "../../../testdata/c/library.c")
	}
	lib, err := purego.Dlopen(file, purego.RTLD_NOW)
	must(t, err)
	var work func()
	var visit func(callback uintptr, size int32)
	purego.RegisterLibFunc(&work, lib, "pure_work")
	purego.RegisterLibFunc(&visit, lib, "pure_visit")
	inGo, inC, brief := purego.NewCallback(load.Compute), purego.NewCallback(func() { work(); work(); work() }), purego.NewCallback(func() {})

	step := func() {
		e2e.Tag("call", func() { work(); work(); work() })
		e2e.Tag("callback", func() { visit(inGo, 100) })
		e2e.Tag("call in a callback", func() { visit(inC, 1000) })
		e2e.Tag("brief", func() {
			for range 2000 {
				visit(brief, 16)
			}
		})
	}
	onEachEngine(t, step, func(m *testenv.Measurement, cpu e2e.Samples) {
		whole := func(names ...string) func(e2e.Sample) bool {
			return func(s e2e.Sample) bool { return s.Whole() && s.Has(append(names, "load.For", "testing.tRunner")...) }
		}
		nearlyAll(m, "call", cpu.Tagged("call").With("pure_hidden"), whole("pure_hidden", "pure_outer", "pure_work", "runtime.cgocall"))
		nearlyAll(m, "callback", cpu.Tagged("callback").With("load.Spin"), whole("load.Compute", "runtime.cgocallback", "pure_visit", "runtime.cgocall"))
		nearlyAll(m, "call in a callback", cpu.Tagged("call in a callback").With("pure_hidden"),
			whole("pure_work", "runtime.cgocall", "runtime.cgocallback", "pure_visit", "runtime.cgocall"))
		nearlyAll(m, "brief callbacks", cpu.Tagged("brief"), whole())
		nearlyAll(m, "brief callbacks: C between", cpu.Tagged("brief").With("runtime.cgocallback"), whole("runtime.cgocallback", "pure_visit"))
	})
}
