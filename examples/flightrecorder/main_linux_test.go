//go:build amd64 || arm64

package main

import (
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/selfperf/selfperf/internal/test/e2e"
)

func TestSnapshotShowsTheSlowJob(t *testing.T) {
	var out strings.Builder
	dir := t.TempDir()
	if err := run(t.Context(), filepath.Join(dir, "snapshot.pb.gz"), &out); err != nil {
		t.Fatal(err)
	}
	if first := regexp.MustCompile(`\w+ job=\d+`).FindString(out.String()); first != "rebuildCache job=99" {
		t.Errorf("the slow job does not come before the others in\n%s", &out)
	}
	if cpu := e2e.ReadDir(t, dir)["cpu"]; cpu.With("flightrecorder.rebuildCache").Count() == 0 {
		t.Errorf("the file has only\n%s", cpu)
	}
}
