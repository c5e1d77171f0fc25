package explain

import (
	"cmp"
	"slices"
	"time"

	"github.com/selfperf/selfperf/internal/request/trail"
)

const (
	// together is how far apart two things may seem that happened at once: a look on each side.
	together = int64(25 * time.Millisecond)
	// maxSteps bounds the search among very many goroutines. Past it, waits stay waits.
	maxSteps = 200_000
)

// path is the critical path of a request: the segments of its root, but where that waited for
// another of its goroutines, those of that one.
type path struct {
	*explainer
	segments []trail.Segment // in no order
	chain    []*trail.Lane   // each waits for the next
	steps    int
}

func (e *explainer) criticalPath() []trail.Segment {
	p := &path{explainer: e}
	p.follow(e.Lanes[0], e.Lanes[0].Begin(), e.Lanes[0].End())
	return p.segments
}

func (p *path) follow(l *trail.Lane, from, to int64) {
	p.chain = append(p.chain, l)
	for rest := within(l.Segments, from, to); len(rest) > 0; {
		n := 1
		if len(p.Lanes) > len(p.chain) && p.passive(rest[0]) {
			// A loop that collects results wakes now and then, in the same place.
			for n < len(rest) && rest[n].Stack == rest[0].Stack && rest[n].State == rest[0].State {
				n++
			}
			p.join(rest[:n], max(from, rest[0].Begin), min(to, rest[n-1].End))
		} else {
			p.keep(rest[:n], from, to)
		}
		rest = rest[n:]
	}
	p.chain = p.chain[:len(p.chain)-1]
}

// within returns the segments that have a part between two times.
func within(segments []trail.Segment, from, to int64) []trail.Segment {
	first, _ := slices.BinarySearchFunc(segments, from+1, func(s trail.Segment, t int64) int { return cmp.Compare(s.End, t) })
	last, _ := slices.BinarySearchFunc(segments, to, func(s trail.Segment, t int64) int { return cmp.Compare(s.Begin, t) })
	return segments[first:max(first, last)]
}

func (p *path) keep(segments []trail.Segment, from, to int64) {
	for _, s := range within(segments, from, to) {
		if s.Begin, s.End = max(s.Begin, from), min(s.End, to); s.Begin < s.End {
			p.segments = append(p.segments, s)
		}
	}
}

// passive says whether a segment may be a wait for another goroutine.
func (p *path) passive(s trail.Segment) bool {
	if s.State != trail.Channel && s.State != trail.Lock && s.State != trail.Other {
		return s.State == trail.Gone
	}
	kind := p.classify(s).Kind
	return kind == Channel || kind == Wait
}

// join explains a wait from its end backwards, by the goroutines that it waited for.
func (p *path) join(wait []trail.Segment, from, to int64) {
	// A wait group can only be waiting for goroutines to end.
	sure := wait[0].State == trail.Gone || p.known[wait[0].Stack].find("sync.(*WaitGroup).Wait") >= 0
	for to > from {
		l := p.awaited(from, to, sure)
		if l == nil {
			break
		}
		begin, end := max(from, l.Begin()), min(to, l.End())
		if to-end > together || !p.stretch(l, begin, end, to) {
			p.keep(wait, end, to)
			p.follow(l, begin, end)
		}
		to = begin
	}
	p.keep(wait, from, to)
}

// stretch follows l, and gives its last segment the moment until the wait was seen to be over.
func (p *path) stretch(l *trail.Lane, begin, end, to int64) bool {
	last := l.Segments[len(l.Segments)-1]
	if end == to || p.passive(last) {
		return false
	}
	p.follow(l, begin, end)
	last.Begin, last.End = end, to
	p.segments = append(p.segments, last)
	return true
}

// awaited returns the goroutine whose work ended a wait at the time to, or nil. One that ended
// then is a better guess than one that went on to something else, and one that did something
// a better one than one that only waited itself, as for the request to be cancelled.
func (p *path) awaited(from, to int64, sure bool) (best *trail.Lane) {
	var bestRank [3]int64
	for _, l := range p.Lanes {
		if p.steps++; p.steps > maxSteps {
			return nil
		}
		segments := within(l.Segments, from, to)
		if len(segments) == 0 || slices.Contains(p.chain, l) {
			continue
		}
		longest := slices.MaxFunc(segments, func(a, b trail.Segment) int { return cmp.Compare(a.End-a.Begin, b.End-b.Begin) })
		p.steps += len(segments)
		near := max(l.End()-to, to-l.End()) <= together
		var rank [3]int64
		switch idle := p.passive(longest); {
		case idle && !sure:
			continue
		case l.Finished && near && !idle:
			rank[0] = 5
		case l.Finished && near:
			rank[0] = 4
		case !idle && ((near && l.Moved) || wakes(l, to)):
			rank[0] = 3
		case sure && l.Finished && l.End() < to:
			rank[0] = 2
		default:
			continue
		}
		if rank[1], rank[2] = min(l.End(), to+together/2), -l.Begin(); best == nil || slices.Compare(rank[:], bestRank[:]) > 0 {
			best, bestRank = l, rank
		}
	}
	return best
}

// wakes says whether a goroutine came to the end of something long at about the given time.
func wakes(l *trail.Lane, at int64) bool {
	near := within(l.Segments, at-together, at+together)
	return len(near) > 1 && near[0].End-near[0].Begin > 2*together && near[0].State != trail.Running && near[0].State != trail.Runnable &&
		!slices.ContainsFunc(near[1:], func(s trail.Segment) bool { return s.Stack == near[0].Stack })
}
