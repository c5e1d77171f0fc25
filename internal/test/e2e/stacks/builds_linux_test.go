//go:build amd64 || arm64

package stacks

import (
	"debug/elf"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/selfperf/selfperf/internal/test/e2e"
	"github.com/selfperf/selfperf/internal/test/testenv"
)

// lineOf returns the number of the first line of a file that ends in some text.
func lineOf(tb testing.TB, file, text string) int64 {
	tb.Helper()
	source, err := os.ReadFile(file)
	must(tb, err)
	before, _, found := strings.Cut(string(source), text+"\n")
	if !found {
		tb.Fatalf("%s has no %q", file, text)
	}
	return int64(strings.Count(before, "\n") + 1)
}

// checkCallers holds the frames next above a leaf to their names and lines. The source
// marks each call with its function's short name.
func checkCallers(m *testenv.Measurement, cpu e2e.Samples, leaf, source string, callers ...string) {
	var want []e2e.Frame
	for _, name := range callers {
		short, _, _ := strings.Cut(name[strings.Index(name, ".")+1:], "[")
		want = append(want, e2e.Frame{Name: name, Line: lineOf(m.Test, source, "// "+short)})
	}
	nearlyAll(m, "above "+leaf, cpu.With(leaf), func(s e2e.Sample) bool {
		above := s.Frames[slices.IndexFunc(s.Frames, func(f e2e.Frame) bool { return f.Is(leaf) })+1:]
		return s.Whole() && s.Has("load.For", "main.run") && slices.EqualFunc(above[:len(want)], want, func(got, want e2e.Frame) bool {
			return got.Is(want.Name) && got.Line == want.Line && strings.HasSuffix(got.File, source)
		})
	})
}

func build(t *testing.T, name, pkg string, flags ...string) string {
	t.Helper()
	file := filepath.Join(t.TempDir(), name)
	testenv.Run(t, "go", slices.Concat([]string{"build", "-buildvcs=false", "-o", file}, flags, []string{pkg})...)
	return file
}

// runProgram runs a build of testdata/program with each probe, and checks its Go names.
func runProgram(t *testing.T, check func(*testenv.Measurement, e2e.Samples), program string, args ...string) {
	onEachProbe(t, func(t *testing.T, m *testenv.Measurement, r rig) {
		dir := t.TempDir()
		cmd := exec.CommandContext(t.Context(), program, args...)
		cmd.Env = append(os.Environ(), "OTEL_PROFILES_EXPORTER=none", "SELFPERF_OUTPUT="+dir,
			"SELFPERF_ENGINE="+string(r.engine), "SELFPERF_EVENTS=cpu/freq=997/")
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("%v\n%s", err, out)
		}
		cpu := e2e.ReadDir(t, dir)["cpu"]
		checkCallers(m, cpu, "load.Spin", "testdata/program/main.go", "main.generic[go.shape.int64]", "main.inlined", "main.outer")
		check(m, cpu)
	})
}

func checkNoMore(*testenv.Measurement, e2e.Samples) {}

func checkC(m *testenv.Measurement, cpu e2e.Samples) {
	nearlyAll(m, "in C", cpu.With("program_spin"), wholeWith("program_spin", "runtime.cgocall", "main.spinInC", "main.run"))
}

func needC(t *testing.T, compiler string) {
	testenv.Long(t)
	testenv.Tool(t, compiler)
	t.Setenv("CGO_ENABLED", "1")
	if compiler != "gcc" {
		t.Setenv("CC", compiler)
	}
}

func TestBuilds(t *testing.T) {
	if testenv.Emulated() {
		t.Skip("the guest has no compiler")
	}
	const program = "./testdata/program"
	t.Run("stripped", func(t *testing.T) { runProgram(t, checkNoMore, build(t, "program", program, "-ldflags=-s -w")) })
	t.Run("plain", func(t *testing.T) {
		testenv.Long(t)
		runProgram(t, checkNoMore, build(t, "program", program, "-ldflags=-w"))
	})
	t.Run("PIE", func(t *testing.T) {
		testenv.Long(t)
		runProgram(t, checkNoMore, build(t, "program", program, "-buildmode=pie", "-ldflags=-w"))
	})
	t.Run("external and static", func(t *testing.T) {
		needC(t, "gcc")
		runProgram(t, checkC, build(t, "program", program, "-tags=withc", "-ldflags=-w -linkmode=external -extldflags=-static"))
	})
	t.Run("stripped external PIE with a plugin", func(t *testing.T) {
		needC(t, "gcc")
		runProgram(t, func(m *testenv.Measurement, cpu e2e.Samples) {
			checkCallers(m, cpu, "plugin.spin", "testdata/plugin/main.go", "plugin.inlined", "plugin.Work")
		}, build(t, "program", program, "-tags=withplugin", "-buildmode=pie", "-ldflags=-s -w -linkmode=external"),
			build(t, "plugin.so", "./testdata/plugin", "-buildmode=plugin", "-ldflags=-s -w"))
	})
	t.Run("c-shared", func(t *testing.T) {
		needC(t, "gcc")
		shared, host := build(t, "libprogram.so", program, "-tags=withc", "-buildmode=c-shared", "-ldflags=-w"), filepath.Join(t.TempDir(), "host")
		testenv.Run(t, "gcc", "-o", host, "testdata/host.c", shared)
		runProgram(t, func(m *testenv.Measurement, cpu e2e.Samples) {
			checkC(m, cpu)
			nearlyAll(m, "up to the host", cpu.With("load.For"), wholeWith("main.run", "crosscall2", "Run", "main", "_start"))
		}, host)
	})
	t.Run("musl", func(t *testing.T) {
		needC(t, "musl-gcc")
		check := func(m *testenv.Measurement, cpu e2e.Samples) {
			checkC(m, cpu)
			nearlyAll(m, "in memcpy", cpu.With("memcpy", "main.copyInC"), wholeWith("memcpy", "program_copy", "runtime.cgocall", "main.run"))
			mix := cpu.With("runtime.cgocall", "main.mixInC").Where(func(s e2e.Sample) bool { return !s.Has("runtime.exitsyscall") })
			nearlyAll(m, "all over musl", mix, wholeWith("program_mix", "runtime.asmcgocall", "main.run"))
			all(m, "only qsort calls back", mix.With("compare"), func(s e2e.Sample) bool {
				return !s.Whole() || s.Has("compare", "qsort", "program_mix") || s.Has("compare", "qsort_r", "program_mix")
			})
		}
		dynamic := build(t, "program", program, "-tags=withc", "-ldflags=-w")
		runProgram(t, check, dynamic)
		t.Run("through its loader", func(t *testing.T) { runProgram(t, both(check, checkOwnFile), loaderOf(t, dynamic), dynamic) })
		t.Run("static", func(t *testing.T) {
			runProgram(t, check, build(t, "program", program, "-tags=withc", "-ldflags=-w -linkmode=external -extldflags=-static"))
		})
	})
	t.Run("not where the map says", func(t *testing.T) {
		needC(t, "gcc")
		file := build(t, "program", program, "-tags=withc", "-buildmode=pie", "-ldflags=-w")
		t.Run("through its loader", func(t *testing.T) { runProgram(t, both(checkC, checkOwnFile), loaderOf(t, file), file) })
		for _, how := range []string{"all", "part"} {
			t.Run(how+" on other pages", func(t *testing.T) {
				t.Setenv("MOVE_TEXT", how)
				runProgram(t, both(checkC, checkOwnFile), file)
			})
		}
	})
}

func both(a, b func(*testenv.Measurement, e2e.Samples)) func(*testenv.Measurement, e2e.Samples) {
	return func(m *testenv.Measurement, cpu e2e.Samples) { a(m, cpu); b(m, cpu) }
}

func checkOwnFile(m *testenv.Measurement, cpu e2e.Samples) {
	all(m, "in the program's file", cpu.With("main.run"), func(s e2e.Sample) bool {
		return !slices.ContainsFunc(s.Frames, func(f e2e.Frame) bool {
			return (strings.HasSuffix(f.File, ".go") || f.Is("program_spin")) && !f.Is("@program")
		})
	})
}

func loaderOf(t *testing.T, program string) string {
	file, err := elf.Open(program)
	must(t, err)
	defer file.Close()
	path, err := file.Section(".interp").Data()
	must(t, err)
	return strings.TrimRight(string(path), "\x00")
}
