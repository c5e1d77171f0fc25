package native

import (
	"debug/elf"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/selfperf/selfperf/internal/code/mapping"
	"github.com/selfperf/selfperf/internal/code/objfile"
	"github.com/selfperf/selfperf/internal/model"
	"github.com/selfperf/selfperf/internal/test/testenv"
)

const (
	testBias = 0x7000_0000
	sources  = "../../../../testdata/c/"
)

// build compiles the C library of testdata.
func build(tb testing.TB, compiler string, flags ...string) string {
	tb.Helper()
	return link(tb, compiler, append(flags, sources+"names.c", sources+"names_other.c")...)
}

func link(tb testing.TB, compiler string, args ...string) string {
	tb.Helper()
	out := filepath.Join(tb.TempDir(), "lib.so")
	common := []string{"-shared", "-fPIC", "-O2", "-g", "-ffunction-sections", "-Wl,--gc-sections,--build-id", "-o", out}
	testenv.Run(tb, compiler, append(common, args...)...)
	return out
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func openELF(tb testing.TB, path string) *elf.File {
	f := must(elf.Open(path))
	tb.Cleanup(func() { f.Close() })
	return f
}

// codeRegion returns where a loader would put the code of a file.
func codeRegion(tb testing.TB, path string) mapping.Region {
	progs := openELF(tb, path).Progs
	p := progs[slices.IndexFunc(progs, func(p *elf.Prog) bool { return p.Type == elf.PT_LOAD && p.Flags&elf.PF_X != 0 })]
	return mapping.Region{Start: testBias + p.Vaddr, End: testBias + p.Vaddr + p.Filesz, Offset: p.Off}
}

// mapAt makes the mapping of a library that was once loaded at r.
func mapAt(pool *objfile.Pool, path string, r mapping.Region) *mapping.Mapping {
	r.Path, r.Inode = path, must(os.Stat(path)).Sys().(*syscall.Stat_t).Ino
	m := &mapping.Mapping{ID: 1, Region: r, Bias: testBias}
	m.File, _ = pool.Open(objfile.Origin{Region: r, Paths: []string{path}, Since: time.Now()})
	return m
}

func load(tb testing.TB, path string, debugDirs ...string) *mapping.Mapping {
	pool := objfile.NewPool(nil, debugDirs...)
	tb.Cleanup(pool.Close)
	return mapAt(pool, path, codeRegion(tb, path))
}

// addressesOf returns every address of a section or a symbol.
func addressesOf(tb testing.TB, path, name string) []uint64 {
	tb.Helper()
	f := openELF(tb, path)
	var start, size uint64
	if s := f.Section(name); s != nil {
		start, size = s.Addr, s.Size
	}
	symbols, _ := f.Symbols()
	exported, _ := f.DynamicSymbols()
	for _, s := range append(symbols, exported...) {
		if s.Name == name || withoutClone(s.Name) == name && size == 0 {
			start, size = s.Value, max(s.Size, 1)
		}
	}
	if size == 0 {
		tb.Fatalf("%s has no %s", path, name)
	}
	addrs := make([]uint64, size)
	for i := range addrs {
		addrs[i] = testBias + start + uint64(i)
	}
	return addrs
}

// chains returns the distinct stacks of function names, such as "inner<outer".
func chains(all [][]model.Line) []string {
	var out []string
	for _, lines := range all {
		chain := ""
		for i, l := range lines {
			if i > 0 {
				chain += "<"
			}
			chain += l.Function
		}
		out = append(out, chain)
	}
	slices.Sort(out)
	return slices.Compact(out)
}

func wantChains(tb testing.TB, lines [][]model.Line, want ...string) {
	tb.Helper()
	if got := chains(lines); !slices.Equal(got, want) {
		tb.Errorf("got %q, want %q", got, want)
	}
}

func roomy() *Symbolizer { return New(Options{Headroom: func() int64 { return 1 << 40 }}) }
