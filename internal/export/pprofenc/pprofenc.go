// Package pprofenc writes a finished profile in pprof's format.
package pprofenc

import (
	"compress/gzip"
	"io"

	"github.com/google/pprof/profile"

	"github.com/selfperf/selfperf/internal/model"
)

// Write writes p to w, gzipped.
func Write(w io.Writer, p *model.Profile) error {
	// Not Profile.Write, which drops the error of the last bytes, and would let
	// a full disk pass unnoticed.
	zw, _ := gzip.NewWriterLevel(w, gzip.BestSpeed) // the level is valid
	if err := Build(p).WriteUncompressed(zw); err != nil {
		return err
	}
	return zw.Close()
}

// Build converts p. Its samples may share their label maps.
func Build(p *model.Profile) *profile.Profile {
	out := &profile.Profile{
		PeriodType:    valueType(p.ValueType),
		Period:        p.Period,
		TimeNanos:     p.Start.UnixNano(),
		DurationNanos: int64(p.Duration),
		Comments:      p.Comments,
	}
	// pprof picks a sample type by its name, so none may appear twice.
	if p.CountType.Name != "" && p.CountType.Name != p.ValueType.Name {
		out.SampleType = append(out.SampleType, valueType(p.CountType))
	}
	out.SampleType = append(out.SampleType, valueType(p.ValueType))
	addLocations(out, p)
	addSamples(out, p)
	return out
}

func valueType(t model.ValueType) *profile.ValueType {
	return &profile.ValueType{Type: t.Name, Unit: t.Unit}
}

func addLocations(out *profile.Profile, p *model.Profile) {
	mappings := addMappings(out, p)
	functions := map[model.Line]*profile.Function{}
	locations := make([]profile.Location, len(p.Locations))
	for i, l := range p.Locations {
		loc := &locations[i]
		*loc = profile.Location{ID: uint64(i + 1), Address: l.Addr, Mapping: mappings.of(l)}
		for _, line := range l.Lines {
			key := line
			key.Line = 0
			fn := functions[key]
			if fn == nil {
				fn = &profile.Function{
					ID:   uint64(len(out.Function) + 1),
					Name: line.Function, SystemName: line.SystemName, Filename: line.File, StartLine: line.StartLine,
				}
				functions[key] = fn
				out.Function = append(out.Function, fn)
			}
			loc.Line = append(loc.Line, profile.Line{Function: fn, Line: line.Line})
		}
		out.Location = append(out.Location, loc)
	}
}

func addSamples(out *profile.Profile, p *model.Profile) {
	type tagSlice struct {
		first *model.Tag
		n     int
	}
	labels := map[tagSlice]map[string][]string{}
	samples := make([]profile.Sample, len(p.Samples))
	for i, s := range p.Samples {
		sample := &samples[i]
		sample.Value = []int64{s.Count, s.Value}[2-len(out.SampleType):]
		sample.Location = make([]*profile.Location, len(s.Stack))
		for j, index := range s.Stack {
			sample.Location[j] = out.Location[index]
		}
		if len(s.Tags) > 0 {
			key := tagSlice{&s.Tags[0], len(s.Tags)}
			if labels[key] == nil {
				labels[key] = labelMap(s.Tags)
			}
			sample.Label = labels[key]
		}
		out.Sample = append(out.Sample, sample)
	}
}

func labelMap(tags []model.Tag) map[string][]string {
	labels := make(map[string][]string, len(tags))
	for _, t := range tags {
		labels[t.Key] = []string{t.Value}
	}
	return labels
}
