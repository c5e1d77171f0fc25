// Package session runs one profiler: it opens the streams, reads them, and cuts
// their counts into profiles.
//
// Two goroutines do the work. The reader polls the streams, and unwinds and counts
// their samples. The cutter takes the counts at each interval, and names and
// delivers them, so that neither stalls the reader. One mutex covers the streams
// and their tables, for these two and for callers; naming happens outside it.
package session

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime/pprof"
	"sync"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel/sdk/resource"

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

	Recorder *RecorderConfig // nil for no flight recorder
}

// Session is a running profiler. Any goroutine may call its methods.
type Session struct {
	cfg        Config
	poller     *poller.Poller
	maps       *mapping.Table
	names      *native.Symbolizer
	symbolizer *symbol.Symbolizer
	store      *capture.Store
	deliver    func(*model.Batch)
	began      moment
	cost       atomic.Int64 // CPU time of our own goroutines

	mu       sync.Mutex
	platform platform
	sources  []*source // continuous
	windows  []*source
	recorder *source
	helpers  helpers
	runtime  goprof.Profiles
	walls    []*source // those of all these that sample wall time
	stopped  bool
	ended    moment
	faults   []engine.Gap // panics that were contained
	logged   map[string]bool

	stopping chan struct{}
	settled  chan int64     // tells the cutter up to when slow requests have all their samples
	workers  sync.WaitGroup // our goroutines, and calls that still need the symbolizer
	wakeMu   sync.RWMutex   // held to close the poller
	wakeable bool
}

// ErrStopped is the error of a call that needs a running profiler.
var ErrStopped = errors.New("the profiler is not running")

// Open starts to sample. Nothing is read until [Session.Run].
func Open(cfg Config) (*Session, error) {
	p, err := poller.New()
	if err != nil {
		return nil, err
	}
	s := &Session{cfg: cfg, poller: p, wakeable: true, logged: make(map[string]bool), stopping: make(chan struct{})}
	s.store, s.settled = capture.NewStore(s.wake), make(chan int64, 1)
	s.maps = mapping.New(mapping.Options{Memory: s.platform.open(cfg)})
	s.names = native.New(native.Options{})
	s.symbolizer = symbol.New(symbol.ProcessFiles(s.maps, s.names))
	s.began = now()

	if err := s.openAll(); err != nil {
		s.closeStreams()
		s.free()
		return nil, err
	}
	return s, nil
}

func (s *Session) openAll() (err error) {
	if s.sources, err = s.openSources(s.cfg.Events, true); err != nil {
		return err
	}
	if s.cfg.Recorder != nil {
		if s.recorder, err = s.openRecorder(*s.cfg.Recorder); err != nil {
			return fmt.Errorf("flight recorder: %w", err)
		}
	}
	if s.cfg.Strict {
		return s.refuseGaps()
	}
	return nil
}

// Run starts the goroutines. They hand each batch to deliver, which must not block.
func (s *Session) Run(deliver func(*model.Batch)) {
	s.deliver = deliver
	s.logGaps()
	s.spawn(func() {
		if err := s.poller.Run(s.read); err != nil {
			s.locked(func() { s.noteFault("samples", err.Error()) })
		}
	})
	s.spawn(s.cutEachInterval)
}

func (s *Session) spawn(f func()) {
	s.workers.Go(func() {
		pprof.SetGoroutineLabels(context.Background()) // not those of whoever called Start
		f()
	})
}

// wake makes the reader poll soon.
func (s *Session) wake() {
	s.wakeMu.RLock()
	defer s.wakeMu.RUnlock()
	if s.wakeable {
		s.poller.Wake()
	}
}

func (s *Session) locked(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	f()
}

func (s *Session) closeStream(src *source) {
	stream := src.stream
	if stream == nil {
		return
	}
	src.stream = nil
	s.contain("samples of "+src.event.Name, func() {
		defer stream.Close()
		if src.event.Kind == event.CPU || src.event.Kind == event.Hardware {
			stream.Poll() // the last records may tell of throttling
		}
		src.info = stream.Info()
	})
}

func (s *Session) closeStreams() {
	for src := range s.all {
		s.closeStream(src)
	}
}

// Stop ends sampling, delivers the last batch and frees everything. Call it once.
// Once ctx is done, it reads no more debug information for that batch.
func (s *Session) Stop(ctx context.Context) {
	defer context.AfterFunc(ctx, s.names.Hurry)()
	var last []cut
	s.locked(func() {
		s.pollThreads()
		s.closeStreams()
		s.stopped, s.ended = true, now()
		last = s.cutAll(s.sources)
	})
	close(s.stopping)
	s.wake()
	s.workers.Wait()
	defer s.names.Exempt()()
	s.settle(s.ended.monotonic)
	s.containUnlocked("the last profiles", func() { s.measure(func() { s.publish(last) }) })
	s.locked(func() { s.ended.cpu = clock.ProcessCPU() }) // which that cost is a share of
	s.free()
}

func (s *Session) free() {
	s.wakeMu.Lock()
	s.wakeable = false
	s.wakeMu.Unlock()
	s.locked(func() {
		s.maps.Close()
		s.platform.close()
		s.poller.Close()
	})
}

// Resource returns what describes this process.
func (s *Session) Resource() *resource.Resource { return s.cfg.Resource }

// Store returns the state of spans and watched requests.
func (s *Session) Store() *capture.Store { return s.store }
