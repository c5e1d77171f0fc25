package requests

import (
	"bytes"
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/pprof/profile"

	"github.com/selfperf/selfperf/exporter"
	"github.com/selfperf/selfperf/internal/goruntime"
	"github.com/selfperf/selfperf/internal/test/e2e"
	"github.com/selfperf/selfperf/internal/test/testenv"
	"github.com/selfperf/selfperf/profiler"
)

// rig is a running profiler, and its exporter.
type rig struct {
	*profiler.Profiler
	kept e2e.Keeper
}

func start(t *testing.T, events ...string) *rig {
	t.Helper()
	if goruntime.CurrentLabelSlot() == (goruntime.LabelSlot{}) {
		testenv.LacksHardware(t, "samples have times only on Linux amd64 and arm64")
	}
	r := new(rig)
	var err error
	if r.Profiler, err = profiler.Start(profiler.WithExporter(&r.kept), profiler.WithEvents(events...), e2e.Unbudgeted()); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = r.Stop(context.Background()) })
	return r
}

// exported stops the profiler, and returns all samples of an event that it sent.
func (r *rig) exported(t *testing.T, event string) (all samples) {
	t.Helper()
	if err := r.Stop(t.Context()); err != nil {
		t.Fatal(err)
	}
	for _, b := range r.kept.Batches() {
		if slices.Contains(b.Events(), event) {
			all = append(all, samplesOf(t, b, event)...)
		}
	}
	return all
}

type samples []*profile.Sample

func samplesOf(t *testing.T, b *exporter.Batch, event string) samples {
	t.Helper()
	var file bytes.Buffer
	if err := b.WritePprof(&file, event); err != nil {
		t.Fatal(err)
	}
	p, err := profile.Parse(&file)
	if err != nil {
		t.Fatal(err)
	}
	if got := p.SampleType[len(p.SampleType)-1].Type; got != event {
		t.Errorf("the event %s has the type %s", event, got)
	}
	for _, s := range p.Sample {
		for key := range s.Label {
			if strings.HasPrefix(key, "selfperf.") {
				t.Fatalf("the label %s has reached a profile", key)
			}
		}
	}
	return p.Sample
}

func (ss samples) where(keep func(*profile.Sample) bool) samples {
	return slices.DeleteFunc(slices.Clone(ss), func(s *profile.Sample) bool { return !keep(s) })
}

// in keeps the samples with a function whose name ends in suffix.
func (ss samples) in(suffix string) samples {
	return ss.where(func(s *profile.Sample) bool {
		return slices.ContainsFunc(functions(s), func(name string) bool { return strings.HasSuffix(name, suffix) })
	})
}

// tagged keeps the samples with a tag, or for "" those without its key.
func (ss samples) tagged(key, value string) samples {
	return ss.where(func(s *profile.Sample) bool { return strings.Join(s.Label[key], "") == value })
}

func (ss samples) total() (sum time.Duration) {
	for _, s := range ss {
		sum += time.Duration(s.Value[len(s.Value)-1])
	}
	return sum
}

func (ss samples) String() string {
	var text strings.Builder
	for _, s := range ss {
		names := functions(s)
		text.WriteString("\n" + samples{s}.total().String() + " " + strings.Join(s.Label["goroutine_state"], "") + ": ")
		text.WriteString(strings.Join(names[:min(len(names), 14)], " < "))
	}
	return text.String()
}

func functions(s *profile.Sample) (names []string) {
	for _, location := range s.Location {
		for _, line := range location.Line {
			names = append(names, line.Function.Name[strings.LastIndexByte(line.Function.Name, '/')+1:])
		}
	}
	return names
}
