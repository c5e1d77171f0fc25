// Package session runs one profiler: it opens the streams, reads them, and cuts
// their counts into profiles.
//
// A [stream] is one event being sampled. Each of its [subscription]s counts the samples
// in a table of its own: for the continuous profiles, a window on demand, or a tap.
//
// Two goroutines do the work. The reader polls the streams, and unwinds and counts
// their samples. The cutter takes the counts at each interval, and names and
// delivers them, so that neither stalls the reader.
package session

import (
	"context"
	"errors"
	"log/slog"
	"net/url"
	"runtime/pprof"
	"sync"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel/sdk/resource"

	"github.com/selfperf/selfperf/internal/aggregate"
	"github.com/selfperf/selfperf/internal/code/debuginfod"
	"github.com/selfperf/selfperf/internal/code/mapping"
	"github.com/selfperf/selfperf/internal/code/symbol"
	"github.com/selfperf/selfperf/internal/code/symbol/native"
	"github.com/selfperf/selfperf/internal/engine"
	"github.com/selfperf/selfperf/internal/engine/goprof"
	"github.com/selfperf/selfperf/internal/event"
	"github.com/selfperf/selfperf/internal/model"
	"github.com/selfperf/selfperf/internal/platform/clock"
	"github.com/selfperf/selfperf/internal/platform/poller"
	"github.com/selfperf/selfperf/internal/request/capture"
)

// Config is the checked settings of a profiler.
type Config struct {
	Events   []event.Event
	Engine   string
	Interval time.Duration
	Resource *resource.Resource
	Logger   *slog.Logger
	Strict   bool

	Budget    float64 // share of the process's CPU time
	BudgetSet bool    // by the user, so that it overrides a named rate or engine

	Debuginfod  []*url.URL // servers to ask for debug files
	RuntimeTags []string   // the keys that heap and its kin carry

	// OnSlow, unless nil, is shown each capture. It must not block.
	OnSlow func(*capture.Capture)

	Recorder *RecorderConfig // nil for no flight recorder

	// What the program itself has named fails Open if it cannot run. The rest is a fault.
	EngineInCode, EventsInCode, RecorderInCode bool
	// Faults are the settings that could not be followed so far.
	Faults []engine.Gap
}

// Session is a running profiler. Any goroutine may call its methods.
//
// Its locks are taken in the order in which they are declared.
type Session struct {
	cfg        Config
	poller     *poller.Poller
	maps       *mapping.Table
	debuginfod *debuginfod.Client // nil unless servers were named
	names      *native.Symbolizer
	symbolizer *symbol.Symbolizer
	store      *capture.Store
	watcher    atomic.Pointer[watcher] // nil until a request is watched
	deliver    func(...*model.Batch)
	began      moment
	cost       atomic.Int64 // CPU time of our own goroutines, and of the streams that were closed
	onDemand   atomic.Int32 // events that windows sample now
	faults     faults
	paused     atomic.Bool // written under control

	// control is held to cut and deliver the continuous profiles, or to change which
	// there are, so that batches leave in the order of time.
	control sync.Mutex

	flushedAt atomic.Int64 // the runtime engine, for slow requests

	// runtimeMu is held to call the streams that block. The reader and Report never take it.
	runtimeMu sync.Mutex
	runtime   goprof.Profiles

	// mu covers the streams, their tables and the mappings. Nothing slow runs under it.
	mu         sync.Mutex
	platform   platform
	streams    []*stream       // those of wall time last, since they use the samples of others
	continuous []*subscription // one for each event, in their order
	taps       []*subscription
	totals     map[string]aggregate.Stats // of the intervals that were cut, by event
	inReader   bool
	stopped    bool
	ended      moment

	behind bool // the reader has had no pause since its last poll; only it uses this

	stopping chan struct{}
	admitted chan struct{}  // tells the cutter that slow requests are ready to become captures
	workers  sync.WaitGroup // our goroutines, and calls that still need the symbolizer
	wakeMu   sync.RWMutex   // held to close the poller
	wakeable bool
}

// The errors that callers can test for.
var (
	ErrStopped    = errors.New("the profiler is not running")
	ErrNoRecorder = errors.New("there is no flight recorder: set SELFPERF_FLIGHT_RECORDER, or start the profiler with WithFlightRecorder")
	ErrPaused     = errors.New("the profiler is paused")
)

// Open starts to sample. Nothing is read until [Session.Run].
func Open(cfg Config) (*Session, error) {
	p, err := poller.New()
	if err != nil {
		return nil, err
	}
	s := &Session{cfg: cfg, poller: p, wakeable: true, totals: make(map[string]aggregate.Stats), stopping: make(chan struct{})}
	s.runtime.TagKeys, s.runtime.Budget = cfg.RuntimeTags, cfg.Budget
	defer s.preload()()
	s.openMappings(mapping.Options{Memory: s.platform.open(cfg)})
	s.store, s.admitted = capture.NewStore(s.platform.goroutines(), s.wake), make(chan struct{}, 1)
	s.names = native.New(native.Options{})
	s.symbolizer = symbol.New(symbol.ProcessFiles(s.maps, s.names))
	s.began = now()
	for _, fault := range cfg.Faults {
		s.faults.add(Gap{Gap: fault, Fault: true})
	}

	if err := s.openAll(); err != nil {
		s.unsubscribe(s.continuous)
		s.locked(s.closePolled)
		s.free(context.Background())
		return nil, err
	}
	return s, nil
}

var running atomic.Pointer[Session]

// Running returns the session that has been run and not stopped, or nil.
func Running() *Session { return running.Load() }

// Run starts the goroutines. They hand each batch to deliver, which must not block.
func (s *Session) Run(deliver func(...*model.Batch)) {
	s.deliver = deliver
	running.Store(s)
	s.logGaps()
	s.spawn(func() {
		if err := s.poller.Run(s.read); err != nil {
			s.faults.note(ourFault("samples", err.Error()))
		}
	})
	s.spawn(s.cutEachInterval)
	if s.debuginfod != nil {
		s.spawn(s.fetchDebugFiles)
	}
}

func (s *Session) spawn(f func()) {
	s.workers.Go(func() {
		pprof.SetGoroutineLabels(context.Background()) // not those of whoever called Start
		f()
	})
}

// enter counts the caller among the workers, for whom Stop waits, unless it is too late.
// After success the caller calls s.workers.Done.
func (s *Session) enter() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.stopped {
		return ErrStopped
	}
	s.workers.Add(1)
	return nil
}

// wake makes the reader poll soon.
func (s *Session) wake() {
	s.wakeMu.RLock()
	defer s.wakeMu.RUnlock()
	if s.wakeable {
		s.poller.Wake()
	}
}

// measure adds the time of f to the session's cost.
func (s *Session) measure(f func()) { s.cost.Add(int64(timeOf(f))) }

func (s *Session) locked(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	f()
}

// Stop ends sampling, delivers the last batch and frees everything. Call it once.
// Once ctx is done, it reads no more debug information for that batch.
func (s *Session) Stop(ctx context.Context) {
	defer context.AfterFunc(ctx, s.names.Hurry)()
	// A few captures take no time, and are made even if ctx was done from the start.
	defer context.AfterFunc(ctx, func() { time.AfterFunc(50*time.Millisecond, s.store.Hurry) })()
	running.CompareAndSwap(s, nil)
	s.locked(func() {
		s.closePolled()
		s.stopped, s.ended = true, now()
	})
	close(s.stopping)
	s.wake()
	s.workers.Wait()
	defer s.names.Exempt()()
	s.contain("the last profiles", func() {
		s.measure(func() {
			last := s.unsubscribe(s.discardLate(ctx, s.sampled()))
			s.locked(func() { s.noteSlow(s.ended.monotonic, s.ended.monotonic) })
			s.settle()
			s.publish(last)
			s.finishTaps()
		})
	})
	s.locked(func() { s.ended.cpu = clock.ProcessCPU() }) // which that cost is a share of
	s.free(ctx)
}

func (s *Session) free(ctx context.Context) {
	s.wakeMu.Lock()
	s.wakeable = false
	s.wakeMu.Unlock()
	var open platform
	s.store.Close()
	s.locked(func() {
		s.maps.Close()
		open = s.platform.release()
		s.poller.Close()
	})
	open.close(ctx)
}

// Resource returns what describes this process.
func (s *Session) Resource() *resource.Resource { return s.cfg.Resource }

// Store returns the state of spans and watched requests.
func (s *Session) Store() *capture.Store { return s.store }
