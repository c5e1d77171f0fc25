package native

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/selfperf/selfperf/internal/test/testenv"
)

func TestLoadedLibraries(t *testing.T) {
	testenv.Tool(t, "gcc")
	host := filepath.Join(t.TempDir(), "host")
	t.Setenv("CGO_ENABLED", "1")
	testenv.Run(t, "go", "build", "-buildvcs=false", "-ldflags=-w", "-o", host, "./testdata/host")
	clock := map[string]string{"amd64": "__vdso_getcpu", "arm64": "__kernel_clock_getres"}[runtime.GOARCH]

	for _, flags := range []string{"-Wl,--hash-style=gnu", "-Wl,--hash-style=sysv,--build-id=none,-z,noseparate-code"} {
		// The two are laid out alike, so each takes the very addresses of the other.
		a, b := build(t, "gcc", flags, "-DNAME=alpha"), build(t, "gcc", flags, "-DNAME=omega")
		for name, c := range map[string]struct{ steps, want string }{
			"in turn":      {"load:./a sample:alpha drain unload load:./b sample:omega drain unload", "alpha omega"},
			"in doubt":     {"load:./a sample:alpha unload load:./b drain", "?(stuck)"},
			"gone":         {"load:./a sample:alpha unload drain", "alpha"},
			"deleted":      {"load:./a delete:a nobody sample:alpha drain", "alpha"},
			"deleted gone": {"load:./a delete:a nobody sample:alpha drain unload", "alpha"},
			"replaced":     {"load:./a move:b:a nobody sample:alpha drain", "alpha"},
			"same path":    {"load:./a sample:alpha drain unload move:b:a load:./a sample:omega drain", "alpha omega"},
			"same inode":   {"load:./a sample:alpha drain unload write:b:a load:./a sample:omega drain", "? omega"},
			"vdso":         {"vdso sample:" + clock + " drain", strings.TrimPrefix(clock, "__vdso_")},
		} {
			cmd := exec.CommandContext(t.Context(), host, strings.Fields(c.steps)...)
			cmd.Dir = t.TempDir()
			for name, from := range map[string]string{"a": a, "b": b} {
				// File times may be as coarse as the kernel's tick, and a later write must show.
				path, earlier := filepath.Join(cmd.Dir, name), time.Now().Add(-time.Minute)
				if err := errors.Join(os.WriteFile(path, must(os.ReadFile(from)), 0o644), os.Chtimes(path, earlier, earlier)); err != nil {
					t.Fatal(err)
				}
			}
			out, err := cmd.CombinedOutput()
			if got := strings.Join(strings.Fields(string(out)), " "); err != nil || got != c.want {
				t.Errorf("%s, %s: got %q (%v), want %q", name, flags, got, err, c.want)
			}
		}
	}
}
