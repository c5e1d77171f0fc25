//go:build linux && (amd64 || arm64)

package symbol_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/selfperf/selfperf/internal/code/mapping"
	"github.com/selfperf/selfperf/internal/code/symbol"
	"github.com/selfperf/selfperf/internal/code/symbol/native"
	"github.com/selfperf/selfperf/internal/code/symbol/testdata/stacks"
	"github.com/selfperf/selfperf/internal/sample"
	"github.com/selfperf/selfperf/internal/test/testenv"
)

func TestGoNamesAreThoseOfRuntimePprof(t *testing.T) {
	maps := mapping.New(mapping.Options{})
	defer maps.Close()
	s := symbol.New(symbol.ProcessFiles(maps, native.New(native.Options{})))
	program, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	for name, via := range stacks.Cases() {
		l, mappings, err := stacks.Check(s, via)
		if err != nil {
			t.Errorf("%s: %v", name, err)
		}
		if m := mappings[0]; l.Mapping != 0 || m.File != program || m.GoBuildID == "" || l.Addr < m.Start || l.Addr >= m.Limit {
			t.Errorf("%s: %+v lies in %+v", name, l, mappings)
		}
	}
}

func TestAnAddressInNoMappingCountsAsUnnamed(t *testing.T) {
	maps, names := mapping.New(mapping.Options{}), native.New(native.Options{})
	defer maps.Close()
	locations, _ := symbol.New(symbol.ProcessFiles(maps, names)).Symbolize([]sample.Frame{{Addr: 16, Kind: sample.Native}}, [][]int32{{0}})
	if got := names.Stats().Unnamed; got != 1 || len(locations) != 1 || locations[0].Lines != nil {
		t.Errorf("%d are unnamed of %+v", got, locations)
	}
}

func TestStrippedPIEWithAPlugin(t *testing.T) {
	testenv.Long(t)
	testenv.Tool(t, "gcc")
	t.Setenv("CGO_ENABLED", "1")
	host, plugin := filepath.Join(t.TempDir(), "host"), filepath.Join(t.TempDir(), "plugin.so")
	testenv.Run(t, "go", "build", "-buildmode=plugin", "-ldflags=-s -w", "-o", plugin, "./testdata/plugin")
	testenv.Run(t, "go", "build", "-buildmode=pie", "-ldflags=-s -w", "-o", host, "./testdata/host")
	out := testenv.Run(t, host, plugin)
	for _, want := range []string{"generic: mapping 0 is " + host, "plugin: mapping 1 is " + plugin} {
		if !strings.Contains(out, want+", with an ID: true\n") {
			t.Errorf("no %q with an ID in:\n%s", want, out)
		}
	}
}
