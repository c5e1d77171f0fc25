//go:build cgo && (amd64 || arm64)

package stacks

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/selfperf/selfperf/internal/test/e2e"
	"github.com/selfperf/selfperf/internal/test/e2e/stacks/cload"
	"github.com/selfperf/selfperf/internal/test/testenv"
	"github.com/selfperf/selfperf/profiler"
)

func needLibraries(t *testing.T) {
	if testenv.Emulated() {
		t.Skip("the guest has no libraries and no compiler")
	}
}

const librarySource = "../../../../testdata/c/library.c"

// library builds librarySource, with a prefix to the names of its functions.
func library(t *testing.T, prefix string, flags ...string) string {
	t.Helper()
	needLibraries(t)
	file := filepath.Join(testenv.OpenDir(t), "lib"+prefix+".so")
	testenv.Run(t, "gcc", slices.Concat([]string{"-shared", "-fPIC", "-g", "-O2", "-fno-optimize-sibling-calls", "-Wl,--build-id", "-DPREFIX=" + prefix},
		flags, []string{"-o", file, librarySource})...)
	return file
}

func TestDistributionLibraries(t *testing.T) {
	needLibraries(t)
	pbkdf2, demangle := cload.Open(t, "libcrypto.so.3").PBKDF2(), cload.Open(t, "libstdc++.so.6").Demangle()
	onEachEngine(t, func(t *testing.T, m *testenv.Measurement, r rig) {
		cpu := r.profile(t, pbkdf2, demangle)
		nearlyAll(m, "whole", cpu, wholeWith("load.For", "testing.tRunner"))
		nearlyAll(m, "libcrypto", cpu.With("@libcrypto"), wholeWith("PKCS5_PBKDF2_HMAC", "cs_pbkdf2", "runtime.cgocall"))
		nearlyAll(m, "libstdc++", cpu.With("@libstdc++"), func(s e2e.Sample) bool {
			return s.Has("__cxa_demangle", "cs_demangle") || s.Has("std::_Hash_bytes", "cs_demangle")
		})
	})
}

func TestAnotherLibraryAtTheSameAddress(t *testing.T) {
	files := map[string]string{"a": library(t, "a"), "b": library(t, "b")}
	onEachEngine(t, func(t *testing.T, m *testenv.Measurement, r rig) {
		// Another thread can take the address between the two, so try a few times.
		for range 5 {
			var addrs []uintptr
			cpu := r.run(t, func() {
				for _, name := range []string{"a", "b"} {
					lib := cload.Open(t, files[name])
					step, addr := lib.Work(name + "_work")
					addrs = append(addrs, addr)
					r.work(name, step)
					lib.Close()
				}
			})
			if addrs[0] != addrs[1] {
				continue
			}
			for name, other := range map[string]string{"a": "b", "b": "a"} {
				all(m, "never the other's", cpu.Tagged(name), func(s e2e.Sample) bool { return !s.Has(other+"_inner") && !s.Has("@lib"+other+".so") })
				// Without perf events, what is read only after the change belongs to neither.
				named := cpu.Tagged(name).With("@lib" + name + ".so")
				nearlyAll(m, "its own names", named, wholeWith(name+"_work", "cs_work", "load.For"))
				if total := cpu.Tagged(name).Count(); r.engine != profiler.EngineTimer && named.Count() < total*8/10 {
					m.Errorf("only %d of %d samples are in lib%s.so", named.Count(), total, name)
				}
			}
			return
		}
		m.Errorf("the second library never got the address of the first")
	})
}

func TestDebugFiles(t *testing.T) {
	r := onBestEngine()
	for _, c := range []struct {
		name, folder   string
		rebuilt, found bool
	}{
		{name: "beside", folder: ".", found: true},
		{name: "in .debug", folder: ".debug", found: true},
		{name: "missing", folder: "elsewhere"},
		{name: "of another build", folder: ".", rebuilt: true},
	} {
		t.Run(c.name, func(t *testing.T) {
			file := library(t, "d")
			debug := filepath.Join(filepath.Dir(file), c.folder, "libd.debug")
			must(t, os.MkdirAll(filepath.Dir(debug), 0o755))
			source := file
			if c.rebuilt {
				source = library(t, "d", "-O1")
			}
			testenv.Run(t, "objcopy", "--only-keep-debug", "--compress-debug-sections", source, debug)
			testenv.Run(t, "objcopy", "--strip-all", "--add-gnu-debuglink="+debug, file)
			lib := cload.Open(t, file)
			defer lib.Close()
			step, _ := lib.Work("d_work")
			testenv.Measure(t, func(m *testenv.Measurement) {
				nearlyAll(m, "names", r.profile(t, step).With("@libd.so"), func(s e2e.Sample) bool {
					at := slices.IndexFunc(s.Frames, func(f e2e.Frame) bool { return f.Is("d_outer") })
					if !s.Whole() || at < 1 { // a rare sample is in d_outer itself
						return false
					}
					if c.found {
						return s.Has("d_inner", "d_hidden", "d_outer") && s.Frames[at].Line == lineOf(t, librarySource, "NAME(hidden)();")
					}
					return strings.HasPrefix(s.Frames[at-1].Name, "libd.so+0x") && s.Frames[at].Line == 0
				})
			})
		})
	}
}

func TestDeletedLibrary(t *testing.T) {
	const variable = "SELFPERF_TEST_LIBRARY"
	if os.Getenv(variable) == "" {
		t.Setenv(variable, library(t, "gone"))
	}
	if os.Geteuid() == 0 && !(testenv.Limits{Nobody: true}).Inside(t) {
		return
	}
	lib := cload.Open(t, os.Getenv(variable))
	defer lib.Close()
	must(t, os.Remove(os.Getenv(variable)))
	step, _ := lib.Work("gone_work")
	onEachEngine(t, func(t *testing.T, m *testenv.Measurement, r rig) {
		nearlyAll(m, "from memory", r.profile(t, step).With("@libgone.so"), wholeWith("gone_outer", "gone_work", "cs_work", "load.For"))
	})
}
