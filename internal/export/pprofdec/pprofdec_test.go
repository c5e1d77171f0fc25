package pprofdec

import (
	"bytes"
	"compress/gzip"
	"io"
	"math/rand/v2"
	"reflect"
	"runtime/pprof"
	"slices"
	"strings"
	"testing"

	"github.com/google/pprof/profile"

	"github.com/selfperf/selfperf/internal/export/pprofenc"
	"github.com/selfperf/selfperf/internal/model"
	"github.com/selfperf/selfperf/internal/test/batchtest"
)

func plain(tb testing.TB, p *model.Profile) []byte {
	var packed bytes.Buffer
	if err := pprofenc.Write(&packed, p); err != nil {
		tb.Fatal(err)
	}
	zr, _ := gzip.NewReader(&packed)
	data, _ := io.ReadAll(zr)
	return data
}

func TestReadsWhatWasWritten(t *testing.T) {
	want := batchtest.CPU()
	got, err := Read(plain(t, want))
	if err != nil {
		t.Fatal(err)
	}
	if got.Event != "cpu" || got.CountType != want.CountType || got.ValueType != want.ValueType || got.Period != want.Period ||
		!got.Start.Equal(want.Start) || got.Duration != want.Duration || !slices.Equal(got.Comments, want.Comments) {
		t.Errorf("header: got %+v", got)
	}
	for i, s := range want.Samples {
		g := got.Samples[i]
		if g.Count != s.Count || g.Value != s.Value || !slices.Equal(g.Tags, s.Tags) || len(g.Stack) != len(s.Stack) {
			t.Fatalf("sample %d: got %+v, want %+v", i, g, s)
		}
		for j := range s.Stack {
			a, b := got.Locations[g.Stack[j]], want.Locations[s.Stack[j]]
			if a.Type != b.Type || a.Addr != b.Addr || !reflect.DeepEqual(a.Lines, b.Lines) {
				t.Errorf("sample %d, frame %d: got %+v, want %+v", i, j, a, b)
			}
		}
	}
}

var kept []byte

func TestAgreesWithPprofOnTheRuntimesHeapProfile(t *testing.T) {
	kept = make([]byte, 8<<20)
	for _, event := range []string{"heap", "allocs", "goroutine"} {
		var data bytes.Buffer
		if err := pprof.Lookup(event).WriteTo(&data, 0); err != nil {
			t.Fatal(err)
		}
		got, err := Read(data.Bytes())
		if err != nil {
			t.Fatal(err)
		}
		want, _ := profile.ParseData(data.Bytes())
		column, _ := want.SampleIndexByName(want.DefaultSampleType)
		if got.Event != event || len(got.Samples) != len(want.Sample) {
			t.Fatalf("%s: got %s with %d samples, want %d", event, got.Event, len(got.Samples), len(want.Sample))
		}
		for i, s := range want.Sample {
			if g := got.Samples[i]; g.Value != s.Value[column] || got.Locations[g.Stack[0]].Lines[0].Function != s.Location[0].Line[0].Function.Name {
				t.Errorf("%s: sample %d is %+v", event, i, g)
			}
		}
	}
}

func TestRefusesOtherFiles(t *testing.T) {
	var huge bytes.Buffer
	zw, _ := gzip.NewWriterLevel(&huge, gzip.BestSpeed)
	_, _ = zw.Write(make([]byte, MaxBytes+1))
	_ = zw.Close()
	for data, want := range map[string]string{"": "no string table", "<html>": "damaged", "\x1f\x8b": "EOF", huge.String(): "larger than"} {
		if _, err := Read([]byte(data)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.10q: got %v, want %q", data, err, want)
		}
	}
}

// checkIndexes panics if the profile refers to something that it lacks.
func checkIndexes(data []byte) bool {
	p, err := Read(data)
	if err != nil {
		return false
	}
	for _, s := range p.Samples {
		for _, l := range s.Stack {
			if m := p.Locations[l].Mapping; m != model.NoMapping {
				_ = p.Mappings[m]
			}
		}
	}
	return true
}

func TestDamageNeverPanics(t *testing.T) {
	r, good, refused := rand.New(rand.NewPCG(1, 1)), plain(t, batchtest.CPU()), 0
	for range 5000 {
		data := slices.Clone(good)
		data[r.IntN(len(data))] = byte(r.Uint32())
		if !checkIndexes(data[:len(data)-r.IntN(2)*r.IntN(len(data))]) {
			refused++
		}
	}
	if refused == 0 || refused == 5000 {
		t.Errorf("%d of 5000 were refused", refused)
	}
}

func FuzzRead(f *testing.F) {
	f.Add(plain(f, batchtest.CPU()))
	f.Fuzz(func(_ *testing.T, data []byte) { checkIndexes(data) })
}

func TestCInAPreambleIsNative(t *testing.T) {
	for function, want := range map[string]model.FrameType{"pack": model.Native, "main.compress": model.Go} {
		l := model.Location{Mapping: model.NoMapping, Lines: []model.Line{{Function: function, File: "zlib.go"}}}
		if got := new(decoder).frameType(l); got != want {
			t.Errorf("%s has the type %d, want %d", function, got, want)
		}
	}
}
