package e2e

import (
	"bytes"
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/pprof/profile"

	"github.com/selfperf/selfperf/exporter"
)

// Frame is one function of a stack. Inlined ones are frames too.
type Frame struct {
	Name    string // empty if the address has none
	File    string
	Line    int64
	Mapping string // its file
}

// Sample is one row of a profile.
type Sample struct {
	Frames       []Frame // leaf first
	Tags         map[string]string
	Count, Value int64
}

// Samples is the rows of a profile, or some of them.
type Samples []Sample

// Parse reads a pprof file, and returns the name of its last sample type.
func Parse(tb testing.TB, data []byte) (string, Samples) {
	tb.Helper()
	p, err := profile.ParseData(data)
	if err != nil {
		tb.Fatal(err)
	}
	var samples Samples
	for _, s := range p.Sample {
		row := Sample{Tags: make(map[string]string), Count: s.Value[0], Value: s.Value[len(s.Value)-1]}
		for key, values := range s.Label {
			row.Tags[key] = values[0]
		}
		for _, location := range s.Location {
			var frame Frame
			if location.Mapping != nil {
				frame.Mapping = location.Mapping.File
			}
			if len(location.Line) == 0 {
				row.Frames = append(row.Frames, frame)
			}
			for _, line := range location.Line {
				frame.Name, frame.File, frame.Line = line.Function.Name, line.Function.Filename, line.Line
				row.Frames = append(row.Frames, frame)
			}
		}
		samples = append(samples, row)
	}
	return p.SampleType[len(p.SampleType)-1].Type, samples
}

// ReadBatch returns the samples of one event of a batch.
func ReadBatch(tb testing.TB, batch *exporter.Batch, event string) Samples {
	tb.Helper()
	var file bytes.Buffer
	if err := batch.WritePprof(&file, event); err != nil {
		tb.Fatal(err)
	}
	_, samples := Parse(tb, file.Bytes())
	return samples
}

// Is reports whether the frame has that name, with or without its import path, or
// lies in a mapping whose file's name begins with what follows an "@".
func (f Frame) Is(name string) bool {
	if library, ok := strings.CutPrefix(name, "@"); ok {
		return strings.HasPrefix(path.Base(f.Mapping), library)
	}
	return f.Name == name || strings.HasSuffix(f.Name, "/"+name)
}

// Has reports whether the stack has these frames in this order, from the leaf up.
// Others may lie between them.
func (s Sample) Has(names ...string) bool {
	for _, frame := range s.Frames {
		if len(names) > 0 && frame.Is(names[0]) {
			names = names[1:]
		}
	}
	return len(names) == 0
}

// Real reports whether the row has a stack, and is not [lost] or [unsampled].
func (s Sample) Real() bool { return !s.Has("[lost]") && !s.Has("[unsampled]") }

// Whole reports whether no frame is missing.
func (s Sample) Whole() bool { return s.Real() && !s.Has("[truncated]") }

// InKernel reports whether the leaf is the kernel's.
func (s Sample) InKernel() bool { return s.Frames[0].Is("@[kernel.kallsyms]") }

func (s Sample) String() string {
	var names []string
	for _, frame := range s.Frames {
		names = append(names, path.Base(cmp.Or(frame.Name, "@"+path.Base(frame.Mapping))))
	}
	if n := len(names); n > 40 {
		names = slices.Replace(names, 28, n-8, fmt.Sprintf("(%d more)", n-36))
	}
	return fmt.Sprintf("%d (%d) %v %s", s.Count, s.Value, s.Tags, strings.Join(names, " < "))
}

// Where returns the rows that pass a test.
func (all Samples) Where(keep func(Sample) bool) Samples {
	return slices.DeleteFunc(slices.Clone(all), func(s Sample) bool { return !keep(s) })
}

// With returns the rows that have these frames in this order.
func (all Samples) With(names ...string) Samples {
	return all.Where(func(s Sample) bool { return s.Has(names...) })
}

// Tagged returns the rows that were taken under [Tag] with that value.
func (all Samples) Tagged(value string) Samples { return all.WithTag(TagKey, value) }

// WithTag returns the rows that have a tag, or for "" those without its key.
func (all Samples) WithTag(key, value string) Samples {
	return all.Where(func(s Sample) bool { return s.Tags[key] == value })
}

// Count returns the number of samples.
func (all Samples) Count() (n int64) {
	for _, s := range all {
		n += s.Count
	}
	return n
}

// Value returns what the samples stand for.
func (all Samples) Value() (n int64) {
	for _, s := range all {
		n += s.Value
	}
	return n
}

// Duration is Value for an event that measures time.
func (all Samples) Duration() time.Duration { return time.Duration(all.Value()) }

// String lists the heaviest rows.
func (all Samples) String() string {
	sorted := slices.SortedFunc(slices.Values(all), func(a, b Sample) int { return cmp.Compare(b.Value, a.Value) })
	var text strings.Builder
	for _, s := range sorted[:min(len(sorted), 8)] {
		fmt.Fprintln(&text, " ", s)
	}
	return text.String()
}
