package perfmap

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"
	"unicode/utf8"
)

func must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

func newMap(tb testing.TB) *Map { return &Map{path: filepath.Join(tb.TempDir(), "perf.map")} }

func (m *Map) add(tb testing.TB, text string) {
	tb.Helper()
	file, err := os.OpenFile(m.path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	must(tb, err)
	defer file.Close()
	_, err = file.WriteString(text)
	must(tb, err)
}

func (m *Map) want(tb testing.TB, since, now int64, addr uint64, want string) {
	tb.Helper()
	if got := m.Names([]uint64{addr}, since, now)[0]; got != want {
		tb.Errorf("%#x is %.40q, want %.40q", addr, got, want)
	}
}

func TestLinesAsRuntimesWriteThem(t *testing.T) {
	m, long := newMap(t), "300 10 "+strings.Repeat("x", maxLine-7)
	m.add(t, "100 10 plain\n0x0000000000000200 0x10  int A.b(long, int) \r\n\nnot a line\n"+long+"400 10 inside\n500 10 a\xffb\n600 10 unfin")
	got := m.Names([]uint64{0x10f, 0xff, 0x110, 0x200, 0x300, 0x400, 0x500, 0x600, 0x100}, 0, 1)
	if want := []string{"plain", "", "", "int A.b(long, int)", long[7:][:maxName], "", "a\uFFFDb", "", "plain"}; !slices.Equal(got, want) {
		t.Errorf("got %.40q, want %.40q", got, want)
	}
	m.add(t, "ished\n")
	m.want(t, 0, 2, 0x600, "unfinished")
}

func TestAnAddressThatIsUsedAgain(t *testing.T) {
	m := newMap(t)
	m.add(t, "100 20 old\n100 20 old\n")
	m.want(t, 0, 10, 0x100, "old")
	m.add(t, "f0 20 new\n")
	m.want(t, 10, 20, 0x100, "")
	m.want(t, 10, 20, 0x110, "old")
	m.want(t, 20, 30, 0x100, "new")

	must(t, os.WriteFile(m.path, []byte("100 20 afresh\n"), 0o600))
	m.want(t, 30, 40, 0x100, "afresh")
}

func TestFilesOfOthersAreRefused(t *testing.T) {
	for name, spoil := range map[string]func(path string) error{
		"from an earlier process": func(path string) error {
			return os.Chtimes(path, time.Time{}, time.Now().Add(-time.Hour))
		},
		"a link": func(path string) error {
			must(t, os.Rename(path, path+".real"))
			return os.Symlink(path+".real", path)
		},
		"a pipe": func(path string) error {
			must(t, os.Remove(path))
			return syscall.Mkfifo(path, 0o600)
		},
		"another user's": func(path string) error {
			if os.Geteuid() != 0 {
				return os.Remove(path) // only root can give a file away
			}
			return os.Chown(path, 12345, -1)
		},
	} {
		t.Run(name, func(t *testing.T) {
			m := newMap(t)
			m.add(t, "100 10 f\n")
			m.want(t, 0, 1, 0x100, "f")
			must(t, spoil(m.path))
			m.want(t, 0, 1, 0x100, "")
		})
	}
}

func TestBounds(t *testing.T) {
	m := newMap(t)
	var text strings.Builder
	for i := range maxEntries + 1 {
		fmt.Fprintf(&text, "%x 1 f\n", i)
	}
	m.add(t, text.String())
	m.want(t, 0, 1, maxEntries, "f")
	if len(m.entries) > maxEntries {
		t.Errorf("%d entries", len(m.entries))
	}
	must(t, os.Truncate(m.path, m.read+maxRead+1))
	m.want(t, 0, 1, maxEntries, "")
	m.want(t, 0, 1, maxEntries, "f")
}

func FuzzMap(f *testing.F) {
	f.Add("100 10 f\n0x108 0x10 g h\r\nffffffffffffffff ff wraps\n", uint64(0x108))
	f.Fuzz(func(t *testing.T, text string, addr uint64) {
		var m Map
		file := strings.NewReader(text)
		must(t, m.follow(file, file.Size(), 1))
		if e := m.owners([]uint64{addr}, 1)[0]; e != nil {
			if name := e.name(file); name == "" || !utf8.ValidString(name) || addr < e.start || addr-e.start >= uint64(e.size) {
				t.Errorf("%#x is %q, from %+v", addr, name, e)
			}
		}
	})
}
