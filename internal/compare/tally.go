package compare

import (
	"math"
	"path"
	"slices"
	"strings"

	"github.com/selfperf/selfperf/internal/model"
)

// tally sums up both profiles. Each pair has the earlier profile's number first.
type tally struct {
	exposure, usualWeight [2]float64
	total                 entry
	functions             map[string]*entry
	tags                  map[model.Tag]*entry
}

type entry struct {
	Change
	all, self [2]amount
	origin    origin
	depth     int           // the least distance from the root
	last      *model.Sample // so that recursion counts once
}

// origin orders code by how likely it is to be what the reader can change.
type origin uint8

const (
	ownCode origin = iota
	otherCode
	standardCode // Go's library and runtime, the kernel, and made-up frames
)

func (t *tally) add(side int, p *model.Profile) {
	weigh, framesAt := weigher(p), make([][]*entry, len(p.Locations))
	for i := range p.Samples {
		s := &p.Samples[i]
		a, depth := weigh(s), 0
		var leaf *entry
		for _, l := range slices.Backward(s.Stack) {
			if framesAt[l] == nil {
				framesAt[l] = t.frames(p, p.Locations[l])
			}
			for _, leaf = range framesAt[l] {
				if depth++; leaf.last != s {
					leaf.last, leaf.depth = s, min(leaf.depth, depth)
					leaf.all[side].add(a)
				}
			}
		}
		if leaf != nil {
			leaf.self[side].add(a)
		}
		t.total.all[side].add(a)
		t.addTags(side, s.Tags, a)
	}
	for _, e := range t.functions {
		e.last = nil // the other side may be the same profile
	}
	one := weigh(&model.Sample{Value: 1})
	if all := t.total.all[side]; all.value > 0 {
		one = all
	}
	t.usualWeight[side] = one.variance / one.value
}

func (t *tally) addTags(side int, tags []model.Tag, a amount) {
	for _, tag := range tags {
		if tag.Key == model.TraceIDKey || tag.Key == model.SpanIDKey {
			continue
		}
		if t.tags[tag] == nil {
			t.tags[tag] = &entry{Change: Change{Name: tag.Key + "=" + tag.Value}}
		}
		t.tags[tag].all[side].add(a)
	}
}

// frames returns the functions at a location, callers first. They are known by their names
// alone, which stay from one build to the next.
func (t *tally) frames(p *model.Profile, l model.Location) (frames []*entry) {
	for _, line := range slices.Backward(l.Lines) {
		frames = append(frames, t.function(line.Function, originOf(l.Type, line)))
	}
	if len(frames) > 0 {
		return frames
	}
	name := "(no symbol)"
	if l.Mapping != model.NoMapping {
		name = path.Base(p.Mappings[l.Mapping].File) + " " + name
	}
	return []*entry{t.function(name, standardCode)}
}

func (t *tally) function(name string, from origin) *entry {
	if t.functions[name] == nil {
		t.functions[name] = &entry{Change: Change{Name: name}, origin: from, depth: math.MaxInt}
	}
	return t.functions[name]
}

func originOf(kind model.FrameType, line model.Line) origin {
	if kind == model.Native {
		return otherCode
	}
	// Go's own packages have no dot in the first element of their path.
	first, _, nested := strings.Cut(strings.SplitN(line.Function, "[", 2)[0], "/")
	switch {
	case kind != model.Go, !strings.HasPrefix(first, "main.") && (!nested || !strings.Contains(first, ".")):
		return standardCode
	case strings.Contains(line.File, "@v"), strings.Contains(line.File, "/vendor/"):
		return otherCode
	}
	return ownCode
}

// judge fills in an entry's change, and returns how many tests that took.
func (t *tally) judge(e *entry) (tests int) {
	e.Before, e.After = e.all[0].value/t.exposure[0], e.all[1].value/t.exposure[1]
	e.SelfBefore, e.SelfAfter = e.self[0].value/t.exposure[0], e.self[1].value/t.exposure[1]
	for _, pair := range slices.Compact([][2]amount{e.all, e.self}) {
		z, tested := score(pair[0], pair[1], t.exposure, t.usualWeight)
		if tested {
			tests++
		}
		if math.Abs(z) > math.Abs(e.Score) {
			e.Score = z
		}
	}
	return tests
}
