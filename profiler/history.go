package profiler

import (
	"context"
	"fmt"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/selfperf/selfperf/exporter"
	"github.com/selfperf/selfperf/internal/history"
	"github.com/selfperf/selfperf/internal/history/series"
	"github.com/selfperf/selfperf/internal/history/store"
	"github.com/selfperf/selfperf/internal/model"
	"github.com/selfperf/selfperf/internal/platform/bubble"
)

const (
	defaultHistoryMax = 256 << 20
	minHistoryMax     = 8 << 20
	timelinePoints    = 1000
)

// WithHistory keeps a week of [History] in dir, across restarts and crashes, as SELFPERF_HISTORY
// does. Several processes of one user may share the folder. An empty dir keeps none on disk.
func WithHistory(dir string) Option {
	return option(func(o *options) { o.history = new(strings.TrimSpace(dir)) })
}

// WithHistoryMax bounds the bytes in the folder of [WithHistory], as SELFPERF_HISTORY_MAX does.
// The default is 256 MiB, and the least 8 MiB.
func WithHistoryMax(bytes int64) Option {
	return option(func(o *options) { o.historyMax = &bytes })
}

func checkHistoryMax(bytes int64) error {
	if bytes < minHistoryMax {
		return fmt.Errorf("%d bytes are too few: give 8MiB or more, such as 256MiB", bytes)
	}
	return nil
}

// ErrNoHistory is from a question about a window or an incident that history does not have.
var ErrNoHistory = history.ErrNothing

// History is what a program did in the past: its profiles, a few series, and its incidents.
// Older parts are coarser, with the same totals. Its methods may be called from any goroutine,
// and on nil, which has nothing.
type History struct{ reader history.Reader }

// History returns the history of this service. Without [WithHistory], the first call begins to keep
// the last hour in memory, within 4 MiB, and to look for incidents. It can be read after Stop.
func (p *Profiler) History() (h *History) {
	if !p.started() {
		return nil
	}
	bubble.Outside(context.Background(), func(context.Context) {
		if r := p.keepHistory(); r != nil {
			h = &History{r.Reader()}
		}
	})
	return h
}

// OpenHistory reads a folder of [WithHistory], which may be a copy or in use. It changes nothing there.
func OpenHistory(dir string) (*History, error) {
	reader, err := history.Open(dir)
	if err != nil {
		return nil, fmt.Errorf("selfperf: %w", err)
	}
	return &History{reader}, nil
}

func (h *History) read() history.Reader {
	if h == nil {
		return history.Reader{}
	}
	return h.reader
}

// OfRun returns the part of h that belongs to the run with the given ID. An empty ID gives all.
func (h *History) OfRun(id string) *History { return &History{h.read().OfRun(id)} }

// Window returns the profiles of a span of time: of the named events, or with none of all that
// history has. A zero time sets no bound. Runs that overlap are added up.
//
// Recent history has a resolution of a second, and older history a coarser one, so each profile
// says which time it really covers. For a level, such as "heap", it is the last by the window's end.
func (h *History) Window(ctx context.Context, from, to time.Time, events ...string) (*exporter.Batch, error) {
	var batch *model.Batch
	err := call(ctx, func(ctx context.Context) (err error) {
		batch, err = h.read().Window(ctx, from, to, events)
		return err
	})
	return sealed(batch), err
}

func sealed(batch *model.Batch) *exporter.Batch {
	if batch == nil {
		return nil
	}
	return (*exporter.Batch)(model.Seal(batch))
}

// Timeline is the series of a span of time.
type Timeline struct {
	// Runs are in the order in which they began. They overlap if processes share a folder.
	Runs []Run
	// Events are those that [History.Window] has profiles of.
	Events []string
	// Notes say what has been lost, or could not be read.
	Notes []string
}

// Run is the history of one process, from Start to Stop.
type Run struct {
	ID string
	// Service, Version and Host are service.name, service.version and host.name of its resource.
	Service, Version, Host string
	PID                    int
	// Start and End bound what history still has of it.
	Start, End time.Time
	// Crashed says that the process ended without Stop.
	Running, Crashed bool
	// Points are those in the timeline's span, summed up to about a thousand at most.
	Points []Point
}

// Point is what a process did in a second, or in a longer time.
type Point struct {
	Start    time.Time
	Duration time.Duration
	// CPU is the mean number of busy cores, and GC the garbage collector's part of that.
	CPU, GC float64
	// Throttled is the share of the cgroup's periods in which its CPU quota ran out.
	Throttled float64
	// These count what happened in the point. Requests are those that the profiler was told of.
	GCCycles, Requests, SlowRequests int64
	// These are the highest in the point, in bytes. MemoryLimit is the cgroup's, or 0.
	Resident, LiveHeap, MemoryLimit int64
	// Goroutines is likewise the highest number.
	Goroutines int64
}

// Timeline returns the series of a span of time. A zero time sets no bound.
func (h *History) Timeline(from, to time.Time) (Timeline, error) {
	read, err := h.read().Timeline(from, to, timelinePoints)
	if err != nil {
		return Timeline{}, fmt.Errorf("selfperf: %w", err)
	}
	t := Timeline{Runs: []Run{}, Events: append([]string{}, read.Events...), Notes: append([]string{}, read.Notes...)}
	for _, r := range read.Runs {
		run := Run{
			ID: r.ID, Service: r.Service, Version: r.Version, Host: r.Host, PID: r.PID, Start: r.From, End: r.To,
			Running: r.Running, Crashed: r.Crashed, Points: make([]Point, len(r.Points)),
		}
		for i, p := range r.Points {
			run.Points[i] = pointOf(p)
		}
		t.Runs = append(t.Runs, run)
	}
	return t, nil
}

func pointOf(p series.Point) Point {
	return Point{
		Start: p.Start, Duration: p.Duration, CPU: p.Cores(), GC: p.PerSecond(int64(p.GC)) / float64(time.Second), Throttled: p.Throttled(),
		GCCycles: p.GCCycles, Requests: p.Requests, SlowRequests: p.SlowRequests,
		Resident: p.Resident, LiveHeap: p.LiveHeap, MemoryLimit: p.MemoryLimit, Goroutines: p.Goroutines,
	}
}

// keeper starts a profiler's history at most once, and not after Stop.
type keeper struct {
	history.Config
	mu       sync.Mutex
	recorder *history.Recorder
	stopped  bool
}

// historyConfig makes the folder's name absolute, since the program may change its directory.
// Under WithStrict, a folder that cannot be used is a fault before anything runs.
func (c *config) historyConfig() history.Config {
	h := history.Config{MaxBytes: c.historyMax, Logger: c.Logger, HasRecorder: c.Recorder != nil, RuntimeTags: c.RuntimeTags}
	if c.history == "" {
		return h
	}
	var err error
	if h.Dir, err = filepath.Abs(c.history); err == nil && c.Strict {
		err = store.Check(h.Dir)
	}
	if err != nil {
		c.fault("history on disk", err)
	}
	return h
}

// keepHistory returns nil if the profiler has stopped without history.
func (p *Profiler) keepHistory() *history.Recorder {
	k := &p.history
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.recorder == nil && !k.stopped {
		k.Export = func(b *model.Batch) { p.delivery.Send(b) }
		k.recorder = history.Start(p.session, k.Config)
	}
	return k.recorder
}

// current returns the recorder, if there is one. With last, none is started from now on.
func (k *keeper) current(last bool) *history.Recorder {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.stopped = k.stopped || last
	return k.recorder
}

func (k *keeper) gaps() []Gap {
	if r := k.current(false); r != nil {
		if g := r.Trouble(); g != nil {
			return []Gap{{What: g.What, Why: g.Why, Fix: g.Fix, Fault: true}}
		}
	}
	return nil
}
