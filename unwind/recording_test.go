package unwind

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"testing"

	"github.com/selfperf/selfperf/internal/test/testenv"
)

// recording is what testdata/c/record.h writes.
type recording struct {
	modules []module // the program is the first
	samples []recordedSample
}

type module struct {
	bias, lo, hi uint64
	path         string
	image        []byte
	table        *Table
}

type recordedSample struct {
	regs      Regs
	stack     Stack
	backtrace []uint64
}

func parseRecording(tb testing.TB, arch Arch, data []byte) *recording {
	tb.Helper()
	rec, c := new(recording), cursorOver(data)
	blob := func() []byte {
		n := c.uint(8)
		start := c.pos
		c.skip(n)
		return data[start:c.pos]
	}
	for c.pos < c.end {
		if c.uint(8) == 'M' {
			rec.modules = append(rec.modules, module{bias: c.uint(8), lo: c.uint(8), hi: c.uint(8), path: string(blob()), image: blob()})
			continue
		}
		var s recordedSample
		var all [32]uint64
		pc := c.uint(8)
		for i := range all {
			all[i] = c.uint(8)
		}
		s.regs.Load(arch, pc, &all)
		s.stack = Stack{Addr: c.uint(8), Bytes: blob()}
		for frames := cursorOver(blob()); frames.pos < frames.end; {
			s.backtrace = append(s.backtrace, frames.uint(8))
		}
		rec.samples = append(rec.samples, s)
	}
	if c.err != nil || len(rec.samples) == 0 {
		tb.Fatalf("recording has %d samples, error %v", len(rec.samples), c.err)
	}
	return rec
}

func hostArch(tb testing.TB) Arch {
	tb.Helper()
	arch, ok := map[string]Arch{"linux/amd64": AMD64, "linux/arm64": ARM64}[runtime.GOOS+"/"+runtime.GOARCH]
	if !ok {
		testenv.LacksHardware(tb, "needs Linux on amd64 or arm64")
	}
	return arch
}

// buildAndRecord compiles and runs a program, and returns its path, its samples
// and what it printed.
func buildAndRecord(tb testing.TB, compiler string, args ...string) (string, *recording, string) {
	tb.Helper()
	arch, program := hostArch(tb), filepath.Join(tb.TempDir(), "program")
	testenv.Run(tb, compiler, append(args, "-o", program)...)
	var stderr bytes.Buffer
	cmd := exec.CommandContext(tb.Context(), program)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		tb.Fatalf("%s %q: %v\n%s", compiler, args, err, &stderr)
	}
	return program, parseRecording(tb, arch, out), stderr.String()
}

func openFile(tb testing.TB, path string) *os.File {
	tb.Helper()
	f, err := os.Open(path)
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() { f.Close() })
	return f
}

func readFile(tb testing.TB, path string) []byte {
	tb.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		tb.Fatal(err)
	}
	return data
}

// openLibraries gives a table to every module but the program.
func (rec *recording) openLibraries(tb testing.TB, c *Cache) {
	for i := 1; i < len(rec.modules); i++ {
		if m := &rec.modules[i]; len(m.image) > 0 {
			m.table = NewImageTable(c, bytes.NewReader(m.image))
		} else {
			m.table = NewTable(c, openFile(tb, m.path))
		}
	}
}

func (rec *recording) find(addr uint64) (*Table, uint64) {
	for i := range rec.modules {
		if m := &rec.modules[i]; addr >= m.lo && addr < m.hi {
			return m.table, m.bias
		}
	}
	return nil, 0
}

// walk returns the PCs of a sample, and the registers of the last frame.
func (rec *recording) walk(s recordedSample) ([]uint64, Regs, Result) {
	var pcs []uint64
	for regs := s.regs; ; {
		pcs = append(pcs, regs.PC())
		t, bias := rec.find(regs.Addr())
		if t == nil {
			return pcs, regs, NoEntry
		}
		if res := t.Step(&regs, bias, s.stack); res != Stepped {
			return pcs, regs, res
		}
	}
}

// check requires each walk to equal the backtrace and to reach the root. It may
// only end otherwise where excused says so, and with no wrong frame.
func (rec *recording) check(t *testing.T, excused func(s recordedSample, last Regs, res Result) bool) {
	t.Helper()
	whole, skipped, callers := 0, 0, map[uint64]bool{}
	for _, s := range rec.samples {
		for _, pc := range s.backtrace[1:] {
			callers[pc] = true
		}
	}
	for _, s := range rec.samples {
		got, last, res := rec.walk(s)
		skipped += rec.checkFastPath(t, s, last, res)
		if len(s.backtrace) == 1 && callers[last.PC()] {
			// backtrace() cannot leave a PLT stub. A wrong step out of one would not
			// lead on to a frame that other samples have.
			s.backtrace = got
		}
		if res == Root && slices.Equal(got, s.backtrace) {
			whole++
		} else if len(got) > len(s.backtrace) || !slices.Equal(got, s.backtrace[:len(got)]) || !excused(s, last, res) {
			t.Fatalf("walk ended with %v\n got %s\nwant %s", res, rec.format(got), rec.format(s.backtrace))
		}
	}
	t.Logf("%d samples, %d of them to the root; %d frames by Skip", len(rec.samples), whole, skipped)
}

func (rec *recording) format(pcs []uint64) string {
	var out []string
	for _, pc := range pcs {
		name := fmt.Sprintf("%#x", pc)
		for _, m := range rec.modules {
			if pc >= m.lo && pc < m.hi {
				name = fmt.Sprintf("%s+%#x", filepath.Base(m.path), pc-m.bias)
			}
		}
		out = append(out, name)
	}
	return fmt.Sprint(out)
}
