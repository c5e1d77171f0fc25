// Package explain says where the time of a slow request went, and who is to blame.
//
// It follows the critical path through the request's timeline, sorts each segment on it by
// its state and stack, and sums them up as causes. The culprits come from the evidence that
// was gathered during each wait, and from the CPU samples of the whole process.
package explain

import (
	"cmp"
	"slices"
	"time"

	"github.com/selfperf/selfperf/internal/aggregate"
	"github.com/selfperf/selfperf/internal/model"
	"github.com/selfperf/selfperf/internal/request/trail"
)

// Kind says what a request was doing. The values are those of profiler.CauseKind.
type Kind string

// The kinds.
const (
	Mutex        Kind = "mutex"
	HTTP         Kind = "http"
	GRPC         Kind = "grpc"
	Database     Kind = "database"
	Network      Kind = "network"
	DatabasePool Kind = "database-pool"
	Channel      Kind = "channel"
	Wait         Kind = "wait"
	Runnable     Kind = "runnable"
	Throttled    Kind = "throttled"
	GC           Kind = "gc"
	Running      Kind = "running"
	Cgo          Kind = "cgo"
	Syscall      Kind = "syscall"
	Sleep        Kind = "sleep"
	Unsampled    Kind = "unsampled"
	Other        Kind = "other"
)

// Cause is one part of a request's time. See profiler.Cause.
type Cause struct {
	Kind           Kind
	Duration       time.Duration
	Text           string
	Function, Call string
	Stack          []model.Line
	Culprits       []Culprit

	under string // a caller of Function that is worth naming
}

// Culprit is code that kept a request waiting. See profiler.Culprit.
type Culprit struct {
	Function string
	Stack    []model.Line
	Tags     []model.Tag
	Share    float64
	Likely   bool

	under string
}

// Request is all that is known of one.
type Request struct {
	Name  string
	Lanes []*trail.Lane
	CPU   time.Duration // that its samples add up to

	// Neighbours are CPU samples of the whole process during the request, in the order of time.
	Neighbours []trail.Sample
	// Throttled is the most for which the cgroup's quota can have stopped a thread meanwhile.
	Throttled time.Duration
}

const maxCauses = 12

// part is the segments on the critical path that make one cause.
type part struct {
	Cause
	segments []trail.Segment
	byStack  map[*trail.Stack]int64
	heaviest int64
}

type explainer struct {
	*Request
	names
	duration time.Duration
}

// Explain returns the summary, and causes that add up to the request's duration, longest first.
func Explain(r *Request, symbolizer aggregate.Symbolizer) (summary string, causes []Cause) {
	e := &explainer{Request: r, names: names{symbolizer: symbolizer}, duration: time.Duration(r.Lanes[0].End() - r.Lanes[0].Begin())}
	for _, l := range r.Lanes {
		for i := range l.Segments {
			e.want(l.Segments[i].Stack)
		}
	}
	e.resolve()
	parts := e.splitOffThrottling(e.sum(e.criticalPath()))
	slices.SortStableFunc(parts, func(a, b *part) int { return cmp.Compare(b.Duration, a.Duration) })
	if len(parts) > maxCauses {
		rest := &part{Cause: Cause{Kind: Other}}
		for _, p := range parts[maxCauses-1:] {
			rest.Duration += p.Duration
		}
		parts = append(parts[:maxCauses-1], rest)
	}
	for _, p := range parts {
		if p.Duration > e.duration/leastShare {
			p.Culprits = e.culprits(p)
		}
		p.Text = p.describe()
		causes = append(causes, p.Cause)
	}
	return summarize(r.Name, e.duration, causes), causes
}

// sum joins the segments that have the same kind and function.
func (e *explainer) sum(path []trail.Segment) (parts []*part) {
	type key struct {
		kind            Kind
		function, under string
	}
	type place struct {
		stack *trail.Stack
		state trail.State
	}
	byKey, causes := map[key]*part{}, map[place]Cause{}
	for _, s := range path {
		c, known := causes[place{s.Stack, s.State}]
		if !known {
			c = e.classify(s)
			causes[place{s.Stack, s.State}] = c
		}
		k := key{c.Kind, c.Function, c.under}
		if c.Kind == Runnable || c.Kind == GC { // where that happens to a request is chance
			k = key{kind: c.Kind}
		}
		p := byKey[k]
		if p == nil {
			p = &part{byStack: map[*trail.Stack]int64{}}
			byKey[k], parts = p, append(parts, p)
		}
		c.Duration, p.segments = p.Duration+time.Duration(s.End-s.Begin), append(p.segments, s)
		if p.byStack[s.Stack] += s.End - s.Begin; p.byStack[s.Stack] > p.heaviest {
			p.Cause, p.heaviest = c, p.byStack[s.Stack]
		}
		p.Duration = c.Duration
	}
	return parts
}

// splitOffThrottling makes a cause of the time for which the cgroup was stopped. A goroutine
// looks no different then, so it is taken from the time that nothing else explains: that which
// was not seen, that for which it ran without using the CPU, and that for which it was runnable.
func (e *explainer) splitOffThrottling(parts []*part) []*part {
	if e.Throttled <= 0 {
		return parts
	}
	throttled := &part{Cause: Cause{Kind: Throttled}}
	take := func(used time.Duration, kinds ...Kind) {
		var total time.Duration
		from := slices.DeleteFunc(slices.Clone(parts), func(p *part) bool { return !slices.Contains(kinds, p.Kind) })
		for _, p := range from {
			total += p.Duration
		}
		if most := min(total-used, e.Throttled-throttled.Duration); most > 0 {
			for _, p := range from {
				share := min(p.Duration, time.Duration(float64(most)*float64(p.Duration)/float64(total)))
				p.Duration, throttled.Duration = p.Duration-share, throttled.Duration+share
			}
		}
	}
	take(0, Unsampled)
	if e.CPU > 0 {
		take(e.CPU, Running, GC)
	}
	take(0, Runnable)
	return slices.DeleteFunc(append(parts, throttled), func(p *part) bool { return p.Duration == 0 })
}
