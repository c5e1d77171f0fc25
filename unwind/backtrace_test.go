package unwind

import (
	"bytes"
	"compress/gzip"
	"debug/elf"
	"encoding/binary"
	"io"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/selfperf/selfperf/internal/code/elffile"
	"github.com/selfperf/selfperf/internal/test/testenv"
)

// libgccStopsToo excuses a walk through code that has no table for anyone.
func libgccStopsToo(s recordedSample, last Regs, res Result) bool {
	return res == NoEntry && len(s.backtrace) == 1 && last.PC() == s.backtrace[0]
}

func TestAgainstBacktrace(t *testing.T) {
	for _, compiler := range []string{"gcc", "clang"} {
		for _, flags := range []string{"-O0", "-O1", "-O2", "-O3", "-O2 -static", "-Os -no-pie -fno-omit-frame-pointer"} {
			t.Run(compiler+" "+flags, func(t *testing.T) {
				program, rec, _ := buildAndRecord(t, compiler, append(strings.Fields(flags), "-pthread", "../testdata/c/stacks.c")...)
				c := NewCache(0)
				rec.openLibraries(t, c)
				rec.modules[0].table = NewTable(c, openFile(t, program))
				rec.check(t, libgccStopsToo)
				if c.size() > minCacheBytes {
					t.Errorf("the cache holds %d bytes", c.size())
				}
				t.Run("without the red zone", func(t *testing.T) { checkWithoutRedZone(t, rec, program) })
			})
		}
	}
}

// checkWithoutRedZone cuts each copy at the stack pointer, as the kernel's perf
// events do. Epilogues must still unwind, and only one function may fail.
func checkWithoutRedZone(t *testing.T, rec *recording, program string) {
	for i := range rec.samples {
		s := &rec.samples[i]
		s.stack = Stack{Addr: s.regs.SP(), Bytes: s.stack.Bytes[s.regs.SP()-s.stack.Addr:]}
	}
	symbols, err := parseELF(t, readFile(t, program)).Symbols()
	if err != nil {
		t.Fatal(err)
	}
	address := func(name string) uint64 {
		if i := slices.IndexFunc(symbols, func(s elf.Symbol) bool { return s.Name == name }); i >= 0 {
			return symbols[i].Value + rec.modules[0].bias
		}
		return 0
	}
	lo, hi, cut := address("red_zone"), address("restorer"), 0
	rec.check(t, func(s recordedSample, last Regs, res Result) bool {
		if res == StackExhausted && last.PC() >= lo && last.PC() < hi {
			cut++
			return true
		}
		return libgccStopsToo(s, last, res)
	})
	if cut == 0 && hostArch(t) == AMD64 {
		t.Error("no sample needed the red zone")
	}
}

func parseELF(tb testing.TB, file []byte) *elf.File {
	tb.Helper()
	f, err := elf.NewFile(bytes.NewReader(file))
	if err != nil {
		tb.Fatal(err)
	}
	return f
}

// withoutHeader returns a copy of file that has no PT_GNU_EH_FRAME.
func withoutHeader(tb testing.TB, file []byte) []byte {
	file = bytes.Clone(file)
	phoff := binary.LittleEndian.Uint64(file[32:])
	for i, p := range parseELF(tb, file).Progs {
		if p.Type == elf.PT_GNU_EH_FRAME {
			clear(file[phoff+uint64(i)*elffile.SegmentSize:][:elffile.SegmentSize])
		}
	}
	return file
}

func withoutEHFrame(tb testing.TB, file []byte) []byte {
	return bytes.ReplaceAll(withoutHeader(tb, file), []byte(".eh_frame\x00"), []byte(".no_frame\x00"))
}

// loadedImage lays file out as the loader would, without the section headers.
func loadedImage(tb testing.TB, file []byte) []byte {
	var image []byte
	for _, p := range parseELF(tb, file).Progs {
		if p.Type == elf.PT_LOAD {
			image = append(image, make([]byte, int(p.Vaddr)-len(image))...)
			image = append(image, file[p.Off:][:p.Filesz]...)
		}
	}
	return image
}

// TestEachPlaceOfTheTables unwinds one recording by each form of the same program.
func TestEachPlaceOfTheTables(t *testing.T) {
	// The gap before the text makes addresses differ from offsets in the file.
	program, rec, _ := buildAndRecord(t, "gcc", "-O2", "-g", "-fPIE", "-pie", "-Wl,--section-start=.init=0x40000", "-pthread", "../testdata/c/stacks.c")
	file, c := readFile(t, program), NewCache(1<<20)
	rec.openLibraries(t, c)
	objcopy := func(flag string) []byte {
		out := filepath.Join(t.TempDir(), "copy")
		testenv.Run(t, "objcopy", flag, program, out)
		return readFile(t, out)
	}
	table := func(file []byte) *Table { return NewTable(c, bytes.NewReader(file)) }

	noTable := bytes.Clone(file)
	noTable[parseELF(t, file).Section(".eh_frame_hdr").Offset+2] = byte(encOmit)
	for name, tab := range map[string]*Table{
		"no header":            table(withoutHeader(t, file)),
		"header with no table": table(noTable),
		"image":                NewImageTable(c, bytes.NewReader(loadedImage(t, file))),
	} {
		t.Run(name, func(t *testing.T) {
			rec.modules[0].table = tab
			rec.check(t, libgccStopsToo)
		})
	}

	// The compiler's .debug_frame lacks what the linker adds: _start and the PLT.
	f, bias := parseELF(t, file), rec.modules[0].bias
	linkersCode := func(s recordedSample, last Regs, res Result) bool {
		inPLT := last.PC()-bias >= f.Section(".plt").Addr && last.PC()-bias < f.Section(".text").Addr
		return res == NoEntry && (inPLT || last.PC() == s.backtrace[len(s.backtrace)-1])
	}
	stripped, debug := table(withoutEHFrame(t, objcopy("--strip-debug"))), objcopy("--only-keep-debug")
	stripped.SetDebugFile(func() io.ReaderAt { return bytes.NewReader(debug) })
	tables := map[string]*Table{".debug_frame": table(withoutEHFrame(t, file)), "debug file": stripped}
	for _, method := range []string{"zlib", "zlib-gnu", "zstd"} {
		tables[method] = table(withoutEHFrame(t, objcopy("--compress-debug-sections="+method)))
	}
	for name, tab := range tables {
		t.Run(name, func(t *testing.T) {
			rec.modules[0].table = tab
			rec.check(t, linkersCode)
			if f := tab.places[inDebugFrame].frames; strings.HasPrefix(name, "z") && f.data == nil {
				t.Error("the section was not compressed")
			}
		})
	}
}

func gunzip(tb testing.TB, path string) []byte {
	tb.Helper()
	r, err := gzip.NewReader(openFile(tb, path))
	if err != nil {
		tb.Fatal(err)
	}
	data, err := io.ReadAll(r)
	if err != nil {
		tb.Fatal(err)
	}
	return data
}

// replay returns a program from testdata, and its samples.
func replay(tb testing.TB, arch Arch) ([]byte, *recording) {
	name := map[Arch]string{AMD64: "../testdata/unwind/amd64", ARM64: "../testdata/unwind/arm64"}[arch]
	return gunzip(tb, name+".elf.gz"), parseRecording(tb, arch, gunzip(tb, name+".samples.gz"))
}

// TestRecordings needs no compiler. The recordings hold no library, so each walk
// is checked up to its first frame outside the program's functions.
func TestRecordings(t *testing.T) {
	for _, arch := range []Arch{AMD64, ARM64} {
		file, rec := replay(t, arch)
		program := &rec.modules[0]
		program.table = NewTable(NewCache(0), bytes.NewReader(file))
		rec.check(t, func(s recordedSample, last Regs, res Result) bool {
			outside := last.PC() < program.lo || last.PC() >= program.hi
			return res == NoEntry && outside || libgccStopsToo(s, last, res)
		})
	}
}
