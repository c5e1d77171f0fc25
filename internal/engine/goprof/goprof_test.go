package goprof

import (
	"slices"
	"strings"
	"testing"

	"github.com/selfperf/selfperf/internal/aggregate"
	"github.com/selfperf/selfperf/internal/code/symbol"
	"github.com/selfperf/selfperf/internal/engine"
	"github.com/selfperf/selfperf/internal/model"
	"github.com/selfperf/selfperf/internal/sample"
)

// sink makes profiles, as the profiler does.
type sink struct{ *aggregate.Table }

func newSink() sink                  { return sink{aggregate.NewTable(0)} }
func (s sink) Stack(x *sample.Stack) { s.Add(x) }
func (sink) Raw(*sample.Raw)         { panic("the runtime has no raw samples") }

// cut calls Flush or Close, and returns what the sink has.
func (s sink) cut(end func()) result {
	end()
	return result{s.Cut().Profile(aggregate.Header{}, symbol.New(nil))}
}

type result struct{ *model.Profile }

// names returns the functions of a sample, without the path of this package.
func (r result) names(s model.Sample) (names []string) {
	for _, l := range s.Stack {
		for _, line := range r.Locations[l].Lines {
			names = append(names, strings.TrimPrefix(line.Function, "github.com/selfperf/selfperf/internal/engine/goprof."))
		}
	}
	return names
}

// under adds up the samples that have a function and the tags, or all for "".
func (r result) under(function string, tags ...model.Tag) (sum totals) {
	for _, s := range r.Samples {
		if (function == "" || slices.Contains(r.names(s), function)) && (tags == nil || slices.Equal(s.Tags, tags)) {
			sum = totals{sum.count + s.Count, sum.value + s.Value}
		}
	}
	return sum
}

func open(t *testing.T, event string, period int64) (engine.Stream, sink) {
	t.Helper()
	sink := newSink()
	stream, err := new(Profiles).Open(event, period, sink)
	if event == "cpu" {
		stream, err = OpenCPU(sink)
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(stream.Close)
	return stream, sink
}

func hasGap(s engine.Stream, what string) bool {
	return slices.ContainsFunc(s.Info().Gaps, func(g engine.Gap) bool { return g.What == what })
}
