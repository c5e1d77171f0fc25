package capture

import (
	"cmp"
	"slices"
	"sort"
	"sync"
	"time"

	"github.com/selfperf/selfperf/internal/sample"
)

// Bounds on what is kept.
const (
	maxCaptures     = 64
	maxCaptureBytes = 4 << 20 // of all captures
	maxExported     = 16      // captures in one interval: the slowest
	maxRoutes       = 256

	// Newer captures do not replace the latest that were opened, or the slowest of the last hour.
	keptOpened, keptSlowest = 16, 16
	slowestAge              = time.Hour
)

// otherRoutes is the name under which requests are counted that have no room for their own.
const otherRoutes = "[other]"

// archive is what remains of slow requests: captures of some, a small record of the latest
// others, and a count of all by route. No request takes its lock.
type archive struct {
	mu       sync.Mutex
	captures []*Capture // oldest first
	opened   []*Capture // the same
	unsent   []*Capture
	routes   map[string]*route
	fates    fates
}

// route is the slow requests that have one name.
type route struct {
	Route
	// The reader's, for admission.
	captured int64
	longest  record
}

// Route counts the slow requests that have one name. See profiler.SlowRoute.
type Route struct {
	Name       string
	Slow, Kept int64
	Longest    time.Duration
}

// count adds a slow request to its route. The lock is held.
func (a *archive) count(name string, took time.Duration) *route {
	r := a.routes[name[:min(len(name), sample.MaxValueLen)]]
	if r == nil {
		if name = clean(name); len(a.routes) >= maxRoutes && a.routes[name] == nil {
			name = otherRoutes
		}
		if a.routes == nil {
			a.routes = map[string]*route{}
		}
		if r = a.routes[name]; r == nil {
			r = &route{Route: Route{Name: name}}
			a.routes[name] = r
		}
	}
	r.Slow, r.Longest = r.Slow+1, max(r.Longest, took)
	return r
}

// Routes counts all slow requests that are settled. The route with the most comes first.
func (st *Store) Routes() (routes []Route) {
	a := &st.archive
	a.mu.Lock()
	defer a.mu.Unlock()
	other := Route{Name: otherRoutes}
	for _, r := range a.routes {
		if r.Name == otherRoutes {
			other = r.Route
		} else {
			routes = append(routes, r.Route)
		}
	}
	if other.Slow += st.overflowed.Load(); other.Slow > 0 {
		routes = append(routes, other)
	}
	sort.Slice(routes, func(i, j int) bool {
		return cmp.Or(cmp.Compare(routes[j].Slow, routes[i].Slow), cmp.Compare(routes[i].Name, routes[j].Name)) < 0
	})
	return routes
}

// Captures returns the captures, newest first.
func (st *Store) Captures() []*Capture {
	st.archive.mu.Lock()
	defer st.archive.mu.Unlock()
	list := slices.Clone(st.archive.captures)
	slices.Reverse(list)
	return list
}

func (a *archive) keep(c *Capture) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.captures = append(a.captures, c)
	c.route.Kept++
	for len(a.captures) > maxCaptures || overweight(a.captures) {
		gone := a.victim(c.Start)
		is := func(other *Capture) bool { return other == gone }
		a.captures, a.opened = slices.DeleteFunc(a.captures, is), slices.DeleteFunc(a.opened, is)
		gone.route.Kept--
		gone.fate.outcome = replaced
		a.fates.add(gone.fate)
	}
	a.unsent = append(a.unsent, c)
	slices.SortStableFunc(a.unsent, slowestFirst)
	for len(a.unsent) > maxExported || overweight(a.unsent) {
		a.unsent = slices.Delete(a.unsent, len(a.unsent)-1, len(a.unsent))
	}
}

func slowestFirst(a, b *Capture) int { return cmp.Compare(b.Duration, a.Duration) }

func overweight(captures []*Capture) bool {
	total := 0
	for _, c := range captures {
		total += c.bytes
	}
	return total > maxCaptureBytes && len(captures) > 1
}

// victim returns the capture to give up: the oldest of the route that has the most, but not that
// route's slowest. It is never the newest, and one that is protected only if all others are.
func (a *archive) victim(now time.Time) *Capture {
	older := a.captures[:len(a.captures)-1]
	slowest := slices.DeleteFunc(slices.Clone(a.captures), func(c *Capture) bool { return now.Sub(c.Start) > slowestAge })
	slices.SortStableFunc(slowest, slowestFirst)
	worth := func(c *Capture) int {
		place := slices.Index(slowest, c)
		switch {
		case slices.Contains(a.opened, c):
			return 4
		case place == 0:
			return 3
		case place > 0 && place < keptSlowest && !slices.ContainsFunc(slowest[:place], c.sameRoute):
			return 2
		case place > 0 && (place < keptSlowest || (c.route.Kept > 1 && !slices.ContainsFunc(slowest[:place], c.sameRoute))):
			return 1
		}
		return 0
	}
	return slices.MinFunc(older, func(a, b *Capture) int {
		return cmp.Or(cmp.Compare(worth(a), worth(b)), cmp.Compare(b.route.Kept, a.route.Kept))
	})
}

func (c *Capture) sameRoute(other *Capture) bool { return c.route == other.route }

// open protects captures that somebody has asked for. The lock is held.
func (a *archive) open(c *Capture) {
	a.opened = append(slices.DeleteFunc(a.opened, func(other *Capture) bool { return other == c }), c)
	a.opened = slices.Delete(a.opened, 0, max(0, len(a.opened)-keptOpened))
}
