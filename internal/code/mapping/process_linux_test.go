//go:build linux && (amd64 || arm64)

package mapping

import (
	"os"
	"path/filepath"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/selfperf/selfperf/internal/platform/clock"
	"github.com/selfperf/selfperf/internal/platform/memory"
	"github.com/selfperf/selfperf/internal/test/testenv"
)

func ownProcess(tb testing.TB) (*self, Options) {
	memory, err := memory.Open(true)
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() { memory.Close() })
	return newProcess(memory).(*self), Options{Memory: memory}
}

func TestOwnProgram(t *testing.T) {
	pc, _, _, _ := runtime.Caller(0)
	buildID := strings.TrimSpace(testenv.Run(t, "go", "tool", "buildid", executablePath()))
	for _, withProc := range []bool{true, false} {
		p, opts := ownProcess(t)
		if !withProc {
			p.close()
			p.maps = nil
		}
		table := newTable(p, opts)
		main := table.Lookup(uint64(pc), clock.Monotonic())
		if main != table.Main() || main != table.ByID(1) || main.Unwind() == nil {
			t.Fatalf("got %+v, want %+v", main, table.Main())
		}
		if got := main.Model(); got.File != executablePath() || got.GoBuildID != buildID || len(got.HTLHash) != 32 {
			t.Errorf("got %+v, want build ID %s", got, buildID)
		}
		if base := p.auxv[atVDSO]; base != 0 {
			if m := table.Lookup(base+0x800, clock.Monotonic()); m == nil || m.Path != vdsoPath || m.File == nil || m.Bias != base {
				t.Errorf("the vDSO is %+v", m)
			}
		}
		if failed := table.Stats().FailedScans > 0; failed == withProc {
			t.Errorf("got %+v", table.Stats())
		}
		table.Close()
	}
}

func TestFileThatIsNotELF(t *testing.T) {
	path := filepath.Join(t.TempDir(), "odd name\n\xff")
	file, err := os.Create(path)
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	table := newTable(ownProcess(t))
	defer table.Close()
	data, err := unix.Mmap(int(file.Fd()), 0, 1, unix.PROT_READ|unix.PROT_EXEC, unix.MAP_PRIVATE)
	if err != nil {
		testenv.Lacks(t, "cannot map a temporary file as executable: %v", err)
	}
	addr := uint64(reflect.ValueOf(data).Pointer())
	m := table.Lookup(addr, clock.Monotonic())
	if m == nil || m.Path != path || m.File != nil || m.Unwind() != nil || table.Stats().Unreadable != 1 {
		t.Fatalf("got %+v, %+v", m, table.Stats())
	}
	if !table.process.stillMapped(m.Region) || !strings.HasSuffix(m.Model().File, "\uFFFD") {
		t.Errorf("%+v is not confirmed, or its name is not UTF-8", m.Model())
	}
	if err := unix.Munmap(data); err != nil {
		t.Fatal(err)
	}
	table.Rescan()
	if m := table.Lookup(addr, 0); m != nil {
		t.Errorf("got %+v after unmapping", m)
	}
}

const someMaps = `1000-2000 r--p 00000000 fe:01 12   /lib/a b.so
2000-3000 r-xp 00001000 fe:01 12   /lib/a b.so (deleted)
4000-5000 rwxp 00000000 00:00 0 
`

func TestParseMaps(t *testing.T) {
	l, err := parseMaps(strings.NewReader(someMaps), nil)
	got, lines := l.regions, l.lines
	want := []Region{
		{Start: 0x2000, End: 0x3000, Offset: 0x1000, Dev: unix.Mkdev(0xfe, 1), Inode: 12, Path: "/lib/a b.so"},
		{Start: 0x4000, End: 0x5000, Path: anonymousPath},
	}
	if err != nil || lines != 3 || !slices.Equal(got, want) {
		t.Errorf("got %+v in %d lines, %v", got, lines, err)
	}
}

func FuzzParseMaps(f *testing.F) {
	f.Add(someMaps)
	f.Fuzz(func(t *testing.T, text string) {
		l, _ := parseMaps(strings.NewReader(text), nil)
		regions := l.regions
		for _, r := range regions {
			if r.Start >= r.End {
				t.Errorf("empty region %+v", r)
			}
		}
	})
}

func BenchmarkNew(b *testing.B) {
	p, opts := ownProcess(b)
	p.close()
	b.ReportAllocs()
	for b.Loop() {
		New(opts).Close()
	}
}
