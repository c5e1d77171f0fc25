// Package top prints the examples' profiles in a few lines.
package top

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/selfperf/selfperf/exporter"
)

// Print writes each event's total, and how it divides among the example's own calls.
func Print(out io.Writer, batch *exporter.Batch) error {
	for _, p := range batch.Profiles() {
		var total int64
		values := make(map[string]int64)
		for s := range p.Samples() {
			values[describe(s)] += s.Value
			total += s.Value
		}
		if _, err := fmt.Fprintf(out, "%s: %d %s\n", p.Event, total, p.Unit); err != nil {
			return err
		}
		rows := slices.SortedFunc(maps.Keys(values), func(a, b string) int { return cmp.Compare(values[b], values[a]) })
		for _, row := range rows[:min(len(rows), 10)] {
			fmt.Fprintf(out, "%14d  %s\n", values[row], row)
		}
	}
	return nil
}

// describe names the innermost two of the example's functions in a sample, and its tags.
func describe(s exporter.Sample) string {
	if s.Stack[0].Kind == exporter.MarkerFrame && s.Stack[0].Function != "[truncated]" {
		return s.Stack[0].Function
	}
	var names []string
	for _, f := range s.Stack {
		if strings.HasPrefix(f.Function, "main.") || strings.Contains(f.Function, "/examples/") {
			names = append(names, path.Base(f.Function))
		}
	}
	text := cmp.Or(strings.Join(names[:min(len(names), 2)], " < "), "the runtime and the profiler")
	for _, key := range slices.Sorted(maps.Keys(s.Tags)) {
		text += fmt.Sprintf(" %s=%s", key, s.Tags[key])
	}
	return text
}
