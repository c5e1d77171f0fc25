// Package goprof takes samples from runtime/pprof. It is the runtime engine for
// CPU time, and the source of the heap, allocs, mutex, block and goroutine
// profiles. It works on every system, and knows nothing of the runtime's layout.
package goprof

import (
	"maps"
	"slices"
	"time"

	"github.com/google/pprof/profile"

	"github.com/selfperf/selfperf/internal/code/symbol/golang"
	"github.com/selfperf/selfperf/internal/sample"
)

// idle is the answer to Poll: these streams work only when they are flushed.
const idle = time.Hour

// converter turns the samples of one parsed profile back into physical frames.
type converter struct {
	// depth is the number of functions from which a stack has lost its root. The
	// runtime does not mark that.
	depth  int
	widths map[*profile.Location]int // functions at each address; -1 outside Go
	stack  sample.Stack
}

func newConverter(depth int) *converter {
	return &converter{depth: depth, widths: map[*profile.Location]int{}}
}

// convert returns a record that the next call overwrites.
func (c *converter) convert(s *profile.Sample, count, value int64) *sample.Stack {
	c.stack = sample.Stack{
		Meta:   sample.Meta{Count: count, Value: value, Tags: appendTags(c.stack.Tags[:0], s.Label)},
		Frames: c.appendFrames(c.stack.Frames[:0], s.Location),
	}
	return &c.stack
}

func (c *converter) appendFrames(frames []sample.Frame, locations []*profile.Location) []sample.Frame {
	functions, covered := 0, 0
	for _, l := range locations {
		functions += max(len(l.Line), 1)
		// Where a function is inlined in itself, pprof splits one frame into
		// several locations. The first one's address stands for them all.
		if covered > 0 {
			covered -= len(l.Line)
			continue
		}
		kind, width := sample.Go, c.width(l)
		if width < 0 {
			kind = sample.Native
		}
		covered = width - len(l.Line)
		frames = append(frames, sample.Frame{Addr: l.Address, Kind: kind})
	}
	if functions >= c.depth {
		frames = append(frames, sample.Frame{Kind: sample.Truncated})
	}
	return frames
}

func (c *converter) width(l *profile.Location) int {
	width, ok := c.widths[l]
	if !ok {
		width = -1
		if lines, ok := golang.Lines(l.Address, false); ok {
			width = len(lines)
		}
		c.widths[l] = width
	}
	return width
}

func appendTags(tags sample.Tags, labels map[string][]string) sample.Tags {
	if len(labels) == 0 {
		return tags
	}
	for i, key := range slices.Sorted(maps.Keys(labels)) {
		if i == sample.MaxTags {
			return sample.AppendMore(tags)
		}
		tags = sample.AppendTag(tags, key, labels[key][0])
	}
	return tags
}
