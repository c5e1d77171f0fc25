package exporter_test

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/pprof/profile"

	"github.com/selfperf/selfperf/exporter"
	"github.com/selfperf/selfperf/internal/test/batchtest"
)

func TestBatch(t *testing.T) {
	cpu, faults := batchtest.CPU(), batchtest.Event("page-faults", "page-faults", "count")
	faults.Start = cpu.Start.Add(-time.Second)
	b := batchtest.Batch(cpu, faults)
	if got := b.Events(); !slices.Equal(got, []string{"cpu", "page-faults"}) {
		t.Errorf("Events() = %q", got)
	}
	if start, end := b.Window(); !start.Equal(faults.Start) || end.Sub(start) != 11*time.Second {
		t.Errorf("Window() = %v, %v", start, end)
	}
	if got := b.Resource().String(); got != "service.name=shop" {
		t.Errorf("Resource() = %s", got)
	}
	var file bytes.Buffer
	if err := b.WritePprof(&file, "page-faults"); err != nil {
		t.Fatal(err)
	}
	if p, err := profile.Parse(&file); err != nil || p.SampleType[1].Type != "page-faults" {
		t.Errorf("wrote %v (%v)", p, err)
	}
	if err := b.WritePprof(io.Discard, "wall"); err == nil || !strings.Contains(err.Error(), "page-faults") {
		t.Errorf("an unknown event gave %v", err)
	}
}

func TestEmptyBatch(t *testing.T) {
	for _, b := range []*exporter.Batch{nil, {}} {
		start, _ := b.Window()
		if b.Events() != nil || !start.IsZero() || b.Resource() == nil || b.WritePprof(io.Discard, "cpu") == nil {
			t.Errorf("%#v is not empty", b)
		}
	}
}

func TestSamplesCanBeRead(t *testing.T) {
	profiles := batchtest.Batch(batchtest.CPU(), batchtest.Event("heap", "inuse_space", "bytes")).Profiles()
	if len(profiles) != 2 || profiles[0].Level || !profiles[1].Level || profiles[1].Unit != "bytes" {
		t.Fatalf("the profiles are %+v", profiles)
	}
	var got []string
	for s := range profiles[0].Samples() {
		line := fmt.Sprint(s.Count, s.Value/batchtest.Period, " ", s.Tags["tenant"])
		for _, f := range s.Stack {
			line += fmt.Sprintf("|%s %s", f.Kind, cmp.Or(f.Function, f.Object))
		}
		got = append(got, line)
	}
	want := []string{
		"3 4 é|kernel read_zero|go main.inner|go main.outer|go main.main",
		"2 2 |native /lib/libz.so.1|native z::pack()|go main.inner|go main.outer|go main.main",
		"1 1 |go main.main",
		"0 3 |marker [unsampled]",
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}
