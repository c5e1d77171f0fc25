package explain

import (
	"cmp"
	"slices"
	"sort"
	"strings"

	"github.com/selfperf/selfperf/internal/aggregate"
	"github.com/selfperf/selfperf/internal/goruntime"
	"github.com/selfperf/selfperf/internal/model"
	"github.com/selfperf/selfperf/internal/request/trail"
	"github.com/selfperf/selfperf/internal/sample"
)

const (
	maxCulprits = 3
	// leastBlame is the share from which code is a culprit, and clearBlame that from which its
	// callers need not be tried instead.
	leastBlame, clearBlame = 0.2, 0.35
	// enoughSamples is the number from which a majority among CPU samples is hardly chance.
	enoughSamples = 10
	// usualTag is the share of a culprit's evidence that must have a tag.
	usualTag = 0.8
)

func (e *explainer) culprits(p *part) []Culprit {
	var blame trail.Blame
	switch p.Kind {
	case Mutex, DatabasePool, Channel:
		blame = gathered(p.segments)
	case Runnable:
		sort.Slice(p.segments, func(i, j int) bool { return p.segments[i].Begin < p.segments[j].Begin })
		blame = e.sampled(true, func(s *trail.Sample) bool { return len(within(p.segments, s.Time-1, s.Time)) > 0 })
	case Throttled:
		blame = e.sampled(true, func(*trail.Sample) bool { return true })
	case GC:
		blame = e.sampled(false, allocates)
	}
	for _, s := range blame.Suspects {
		e.want(s.Stack)
	}
	e.resolve()
	return e.rank(blame, p.Kind)
}

// gathered joins the evidence of several waits, each by its length.
func gathered(segments []trail.Segment) (all trail.Blame) {
	for _, segment := range segments {
		length := float64(segment.End - segment.Begin)
		if all.Total += length; segment.Blame == nil {
			continue
		}
		for _, s := range segment.Blame.Suspects {
			s.Weight *= length / segment.Blame.Total
			all.Suspects = append(all.Suspects, s)
		}
	}
	return all
}

// sampled makes suspects of the neighbours that pass a test. Proof says that passing it is one.
func (e *explainer) sampled(proof bool, passes func(*trail.Sample) bool) (blame trail.Blame) {
	for i := range e.Neighbours {
		if s := &e.Neighbours[i]; passes(s) {
			blame.Suspects = append(blame.Suspects, trail.Suspect{Stack: s.Stack, Tags: s.Tags, Weight: float64(s.Value)})
			blame.Total += float64(s.Value)
		}
	}
	for i := range blame.Suspects {
		blame.Suspects[i].Proven = proof && len(blame.Suspects) >= enoughSamples
	}
	return blame
}

// allocates says whether a sample is in the allocator. The work that the collector asks of a
// goroutine is there too, and grows with the bytes that it allocates.
func allocates(s *trail.Sample) bool {
	return slices.ContainsFunc(s.Stack.Frames, func(frame sample.Frame) bool {
		f, ok := goruntime.FuncAt(frame.Addr)
		return ok && frame.Kind == sample.Go && strings.HasPrefix(f.Name(), "runtime.mallocgc")
	})
}

// group is the suspects that have one function.
type group struct {
	function string
	weight   float64
	depth    float64 // the weighted sum of the function's distances from the leaf
	suspects []trail.Suspect
}

func (e *explainer) rank(blame trail.Blame, kind Kind) (culprits []Culprit) {
	groups := e.group(blame, kind, false)
	if len(groups) > 0 && groups[0].weight < clearBlame*blame.Total {
		// The work is spread over many functions. Take the innermost caller that most of it has.
		shared := slices.DeleteFunc(e.group(blame, kind, true), func(g *group) bool { return g.weight < blame.Total/2 })
		if len(shared) > 0 {
			groups = []*group{slices.MinFunc(shared, func(a, b *group) int { return cmp.Compare(a.depth/a.weight, b.depth/b.weight) })}
		}
	}
	for _, g := range groups[:min(len(groups), maxCulprits)] {
		if g.weight >= leastBlame*blame.Total {
			culprits = append(culprits, e.culprit(g, blame.Total, kind))
		}
	}
	return culprits
}

// blamed returns the place of the function to blame in a suspect's stack, or -1.
func blamed(s *named, kind Kind) int {
	if at, client := s.client(); kind == DatabasePool && client == Database {
		return s.own(at + 1)
	}
	if at := s.find("runtime.gcBgMarkWorker"); at >= 0 {
		return at
	}
	return s.own(0)
}

// group sorts suspects by the function to blame, heaviest first. With callers, a suspect is
// also in the group of each of the program's functions that led there.
func (e *explainer) group(blame trail.Blame, kind Kind, callers bool) (groups []*group) {
	byName := map[string]*group{}
	for _, suspect := range blame.Suspects {
		s := e.known[suspect.Stack]
		first := blamed(s, kind)
		for i := first; i >= 0 && i < len(s.lines) && (i == first || (callers && s.owners[i] != ownerProfiler)); i++ {
			name := s.function(i)
			if i > first && (s.owners[i] != ownerProgram || slices.ContainsFunc(s.lines[first:i], func(l model.Line) bool { return l.Function == name })) {
				continue
			}
			g := byName[name]
			if g == nil {
				g = &group{function: name}
				byName[name], groups = g, append(groups, g)
			}
			g.weight, g.depth, g.suspects = g.weight+suspect.Weight, g.depth+float64(i)*suspect.Weight, append(g.suspects, suspect)
		}
	}
	slices.SortStableFunc(groups, func(a, b *group) int { return cmp.Compare(b.weight, a.weight) })
	return groups
}

func (e *explainer) culprit(g *group, total float64, kind Kind) Culprit {
	c := Culprit{Function: g.function, Share: min(1, g.weight/total)}
	var proven, heaviest float64
	stacks, callers, tags := map[*trail.Stack]float64{}, map[string]float64{}, map[model.Tag]float64{}
	for _, suspect := range g.suspects {
		s := e.known[suspect.Stack]
		if suspect.Proven {
			proven += suspect.Weight
		}
		if stacks[suspect.Stack] += suspect.Weight; stacks[suspect.Stack] > heaviest {
			c.Stack, heaviest = s.lines, stacks[suspect.Stack]
		}
		at := slices.IndexFunc(s.lines, func(l model.Line) bool { return l.Function == g.function })
		caller := s.caller(at, kind == Mutex || kind == DatabasePool)
		if callers[caller] += suspect.Weight; callers[caller] >= usualTag*g.weight {
			c.under = caller
		}
		for _, tag := range aggregate.Tags(suspect.Tags) {
			tags[tag] += suspect.Weight
		}
	}
	for tag, weight := range tags {
		if weight >= usualTag*g.weight {
			c.Tags = append(c.Tags, tag)
		}
	}
	c.Tags = model.SortTags(c.Tags)
	c.Likely = proven < total/2
	return c
}
