package native

import (
	"os"
	"path/filepath"
	"reflect"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/selfperf/selfperf/internal/test/testenv"
)

var hiddenChains = []string{"hidden", "inner<middle<hidden", "middle<hidden"}

func TestDiscardedCodeGivesNoFrames(t *testing.T) {
	for _, command := range []string{"gcc -gdwarf-4", "gcc -gdwarf-5", "gcc -fuse-ld=gold", "clang -gdwarf-4", "clang -gdwarf-5"} {
		words := strings.Fields(command)
		path := build(t, words[0], words[1:]...)
		lines := roomy().Lines(load(t, path), addressesOf(t, path, ".text"))
		for _, l := range slices.Concat(lines...) {
			if l.Function == "discarded" || l.Line >= 25 && l.Line <= 29 {
				t.Fatalf("%s: got %+v", command, l)
			}
		}
		if got := chains(lines); !slices.Contains(got, "inner<middle<hidden") || !slices.Contains(got, "release") {
			t.Errorf("%s: got %q", command, got)
		}
	}
}

func TestZstd(t *testing.T) {
	path := build(t, "gcc")
	testenv.Run(t, "objcopy", "--compress-debug-sections=zstd", path)
	wantChains(t, roomy().Lines(load(t, path), addressesOf(t, path, "hidden")), hiddenChains...)
}

func TestDebugFiles(t *testing.T) {
	for _, buildID := range []string{"-Wl,--build-id=sha1", "-Wl,--build-id=none"} {
		path, other, root := build(t, "gcc", buildID), build(t, "gcc", buildID, "-O1"), t.TempDir()
		hidden, exported := addressesOf(t, path, "hidden"), addressesOf(t, path, "exported")
		dir, right, wrong := filepath.Dir(path), filepath.Join(t.TempDir(), "lib.debug"), other+".debug"
		testenv.Run(t, "objcopy", "--only-keep-debug", path, right)
		testenv.Run(t, "objcopy", "--only-keep-debug", other, wrong)
		testenv.Run(t, "objcopy", "--strip-all", "--add-gnu-debuglink="+right, path)
		onlyExported := func() {
			t.Helper()
			s, m := roomy(), load(t, path, root)
			wantChains(t, s.Lines(m, hidden), labelOf("lib.so", hidden))
			wantChains(t, s.Lines(m, exported), "exported")
			if want := (Stats{Unnamed: uint64(len(hidden))}); s.Stats() != want {
				t.Errorf("got %+v, want %+v", s.Stats(), want)
			}
		}
		onlyExported()

		places := []string{dir + "/lib.debug", dir + "/.debug/lib.debug", root + dir + "/lib.debug"}
		if id := load(t, path).File.BuildID; id != "" {
			places = append(places, root+"/.build-id/"+id[:2]+"/"+id[2:]+".debug")
		}
		for _, place := range places {
			testenv.Run(t, "install", "-D", right, place)
			wantChains(t, roomy().Lines(load(t, path, root), hidden), hiddenChains...)
			testenv.Run(t, "install", wrong, place)
			onlyExported()
			os.Remove(place)
			if err := syscall.Mkfifo(place, 0o600); err != nil {
				t.Fatal(err)
			}
			onlyExported()
		}
	}
}

func TestStubs(t *testing.T) {
	for _, c := range []struct{ command, section string }{
		{"gcc", ".plt"}, {"gcc -fcf-protection -Wl,-z,ibtplt", ".plt.sec"}, {"aarch64-linux-gnu-gcc", ".plt"},
	} {
		t.Run(c.command, func(t *testing.T) {
			if c.section == ".plt.sec" && runtime.GOARCH != "amd64" {
				testenv.LacksHardware(t, "amd64")
			}
			words := strings.Fields(c.command)
			path := build(t, words[0], words[1:]...)
			objdump := strings.Replace(words[0], "gcc", "objdump", 1)
			addrs := addressesOf(t, path, c.section)
			lines, stubs := roomy().Lines(load(t, path), addrs), 0
			for line := range strings.Lines(testenv.Run(t, objdump, "-d", "-j", c.section, path)) {
				addr, name, _ := strings.Cut(strings.TrimSpace(line), " <")
				if name, ok := strings.CutSuffix(name, "@plt>:"); ok {
					i := slices.Index(addrs, testBias+must(strconv.ParseUint(addr, 16, 64)))
					wantChains(t, lines[i:i+16], name+"@plt")
					stubs++
				}
			}
			if stubs < 3 {
				t.Errorf("objdump shows %d stubs", stubs)
			}
		})
	}
}

func TestFunctionsWithoutSize(t *testing.T) {
	if runtime.GOARCH != "amd64" {
		testenv.LacksHardware(t, "amd64")
	}
	path := link(t, "gcc", "-g0", sources+"sizeless.s")
	start, secret := addressesOf(t, path, "copy")[0], addressesOf(t, path, "secret")[0]
	addrs := []uint64{start, secret - 2, secret, secret + 2}
	lines := roomy().Lines(load(t, path), addrs)
	wantChains(t, lines[:2], "copy")
	wantChains(t, lines[2:], "secret")
	for _, strip := range []string{"--discard-all", "--strip-all"} {
		testenv.Run(t, "objcopy", strip, path)
		lines = roomy().Lines(load(t, path), addrs)
		wantChains(t, lines[:2], "copy")
		wantChains(t, lines[2:], "")
	}
}

func TestLimitsCostOnlyLines(t *testing.T) {
	path := build(t, "gcc")
	m, addrs := load(t, path), addressesOf(t, path, "hidden")
	free := int64(1 << 20)
	tight := New(Options{Headroom: func() int64 { return free }})
	for _, s := range []*Symbolizer{New(Options{DetailBytes: 200}), New(Options{Steps: 2500}), tight} {
		wantChains(t, s.Lines(m, addrs), "hidden")
		if want := (Stats{LinesDropped: 1}); s.Stats() != want {
			t.Errorf("got %+v, want %+v", s.Stats(), want)
		}
	}
	free = 1 << 30
	wantChains(t, tight.Lines(m, addrs), hiddenChains...)
}

func TestCache(t *testing.T) {
	path := build(t, "gcc")
	m, addrs := load(t, path), addressesOf(t, path, ".text")
	want := roomy().Lines(m, addrs)

	const limit = 4 << 10
	small := New(Options{CacheBytes: limit})
	for i := range addrs {
		next := *m
		next.ID = uint32(i / 8)
		if got := small.Lines(&next, addrs[i:i+1])[0]; !reflect.DeepEqual(got, want[i]) || small.cache.bytes > limit {
			t.Fatalf("at %#x with %d bytes cached: got %v, want %v", addrs[i], small.cache.bytes, got, want[i])
		}
	}

	s, hidden := roomy(), addressesOf(t, path, "hidden")
	s.Lines(m, hidden[:1])
	m.File.Close()
	wantChains(t, s.Lines(m, hidden), hiddenChains...) // one address taught it the function
}
