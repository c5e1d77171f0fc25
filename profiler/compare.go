package profiler

import (
	"fmt"
	"slices"
	"strings"

	"github.com/selfperf/selfperf/exporter"
	"github.com/selfperf/selfperf/internal/compare"
	"github.com/selfperf/selfperf/internal/model"
)

// CompareOptions says what [Compare] compares. The zero value is the first event that both
// batches have, for each second.
type CompareOptions struct {
	Event string
	// PerRequest divides by the requests that were served meanwhile, instead of by the time, so
	// that more traffic is no change.
	PerRequest bool
}

// Comparison is what differs between two profiles.
type Comparison struct {
	Event string
	// Values are in Unit for each Per, which is "second" or "request". For a level, such as the
	// heap, it is empty.
	Unit, Per string
	Total     Change
	// Functions and Tags have first what grew beyond noise, the clearest first, then what
	// shrank, and then the rest, the largest first.
	Functions, Tags []Change
}

// Change is the value of one function or tag in two profiles.
type Change struct {
	// Name is a function's full name, or "key=value".
	Name string
	// Before and After include all that a function calls. SelfBefore and SelfAfter do not.
	Before, After         float64
	SelfBefore, SelfAfter float64
	// Score is the change in standard errors of sampling: of the self value, if that is clearer.
	Score float64
	// Significant marks a change beyond sampling noise. Two profiles of one load have none,
	// in at least 19 of 20 comparisons.
	Significant bool
}

// Compare returns what grew and shrank from one batch to another, such as two results of
// [History.Window] or [Profiler.Profile]. They may be of different lengths, rates and builds.
func Compare(before, after *exporter.Batch, opts CompareOptions) (Comparison, error) {
	earlier := model.Open((*model.Sealed)(before)).Profiles
	for _, p := range model.Open((*model.Sealed)(after)).Profiles {
		at := slices.IndexFunc(earlier, func(other *model.Profile) bool { return other.Event == p.Event })
		if at < 0 || opts.Event != "" && !strings.EqualFold(opts.Event, p.Event) {
			continue
		}
		r, err := compare.Profiles(earlier[at], p, opts.PerRequest)
		if err != nil {
			return Comparison{}, fmt.Errorf("selfperf: comparing %s: %w", p.Event, err)
		}
		return Comparison{p.Event, r.Unit, r.Per, Change(r.Total), changes(r.Functions), changes(r.Tags)}, nil
	}
	wanted := "no event is"
	if opts.Event != "" {
		wanted = fmt.Sprintf("the event %q is not", opts.Event)
	}
	return Comparison{}, fmt.Errorf("selfperf: %s in both batches: the first has %q, and the second %q", wanted, before.Events(), after.Events())
}

func changes(list []compare.Change) []Change {
	converted := make([]Change, len(list))
	for i, c := range list {
		converted[i] = Change(c)
	}
	return converted
}
