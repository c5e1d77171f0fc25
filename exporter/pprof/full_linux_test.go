package pprof_test

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/selfperf/selfperf/exporter/pprof"
	"github.com/selfperf/selfperf/internal/test/batchtest"
	"github.com/selfperf/selfperf/internal/test/testenv"
)

func TestOutputStopsBeforeTheDiskIsFull(t *testing.T) {
	const variable = "PPROF_TEST_SMALL_DISK"
	dir := os.Getenv(variable)
	if dir == "" {
		testenv.Root(t)
		child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
		child.Env, child.SysProcAttr = append(os.Environ(), variable+"="+t.TempDir()), &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS}
		if out, err := child.CombinedOutput(); errors.Is(err, syscall.EPERM) {
			testenv.Lacks(t, "a mount namespace: %v", err)
		} else if err != nil {
			t.Fatalf("%v\n%s", err, out)
		}
		return
	}
	if err := syscall.Mount("small", dir, "tmpfs", 0, "size=512k"); err != nil {
		t.Fatal(err)
	}
	e, batch := open(t, dir), batchtest.Batch(batchtest.CPU())
	var err error
	for err == nil {
		err = e.Export(t.Context(), batch)
	}
	files := wholeFiles(t, dir)
	if own := os.WriteFile(filepath.Join(dir, "log"), make([]byte, 40<<10), 0o600); !errors.Is(err, pprof.ErrDiskFull) || own != nil || len(files) < 100 {
		t.Fatalf("after %d files Export says %v, and the program's own write %v", len(files), err, own)
	}
	for _, file := range files {
		os.Remove(file)
	}
	if err := e.Export(t.Context(), batch); err != nil {
		t.Errorf("with room again: %v", err)
	}
}
