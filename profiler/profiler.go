package profiler

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/selfperf/selfperf/exporter"
	"github.com/selfperf/selfperf/internal/event"
	"github.com/selfperf/selfperf/internal/export/queue"
	"github.com/selfperf/selfperf/internal/model"
	"github.com/selfperf/selfperf/internal/session"
)

// Profiler is a running or stopped profiler. Its methods may be called from any
// goroutine, and on nil.
type Profiler struct {
	session    *session.Session
	delivery   *queue.Delivery
	disabled   bool
	unregister func()

	stopCalled atomic.Bool
	stopped    chan struct{}
}

var (
	// running is how the middleware and the tracer find the profiler.
	running  atomic.Pointer[Profiler]
	starting sync.Mutex
)

// Start starts profiling. It fails if a setting is wrong, if an engine or event that
// was named cannot run, or if a profiler is running already. It never waits for a
// backend. After an error the profiler is nil, and no exporter has been used or shut down.
func Start(opts ...Option) (*Profiler, error) {
	p, err := start(opts)
	if err != nil {
		return nil, fmt.Errorf("selfperf: %w", err)
	}
	return p, nil
}

func start(opts []Option) (*Profiler, error) {
	starting.Lock()
	defer starting.Unlock()
	if running.Load() != nil {
		return nil, errors.New("a profiler is running already: stop it first")
	}
	cfg, err := configure(opts)
	if err != nil {
		return nil, err
	}
	exporters, err := cfg.openExporters()
	if err != nil {
		return nil, err
	}
	p := &Profiler{disabled: cfg.disabled(), stopped: make(chan struct{})}
	if p.disabled {
		cfg.Events, cfg.Recorder = nil, nil
	}
	if p.session, err = session.Open(cfg.Config); err != nil {
		return nil, err
	}
	p.delivery = queue.New(queue.Config{Logger: cfg.Logger}, exporters...)
	p.session.Run(p.delivery.Send)
	p.unregister = p.registerMetrics(cfg.meters, cfg.Logger)
	running.Store(p)
	return p, nil
}

// Stop ends profiling, exports what is left, and frees all descriptors, timers,
// buffers and goroutines. It returns an error if some of that could not be exported.
//
// It waits for backends until ctx is done or the export timeout has passed. Files are
// written even if ctx is done. A later call waits for the first, and returns nil.
func (p *Profiler) Stop(ctx context.Context) error {
	if !p.started() {
		return nil
	}
	ctx = orBackground(ctx)
	if p.stopCalled.Swap(true) {
		select {
		case <-p.stopped:
		case <-ctx.Done():
		}
		return nil
	}
	defer close(p.stopped)
	defer running.Store(nil)
	p.unregister()
	p.session.Stop(ctx)
	if err := p.delivery.Close(ctx); err != nil {
		return fmt.Errorf("selfperf: %w", err)
	}
	return nil
}

func (p *Profiler) started() bool { return p != nil && p.session != nil }

// orBackground forgives a nil context, as OpenTelemetry's SDK does.
func orBackground(ctx context.Context) context.Context {
	if ctx == nil {
		return context.Background()
	}
	return ctx
}

// Profile samples events for the time d, beside the continuous profiling, and returns
// their profiles. The events are as for [WithEvents]; with none, it samples CPU time.
// The batch goes to no exporter.
//
// It fails, and returns no batch, if ctx is done or the profiler stops before d is over.
func (p *Profiler) Profile(ctx context.Context, d time.Duration, events ...string) (*exporter.Batch, error) {
	if d < time.Millisecond {
		return nil, fmt.Errorf("selfperf: a profile's duration is %v, and must be 1ms or more, such as 5*time.Second", d)
	}
	list, err := event.Parse(cmp.Or(strings.Join(events, ","), event.Default))
	if err != nil {
		return nil, fmt.Errorf("selfperf: %w", err)
	}
	ctx = orBackground(ctx)
	return p.onDemand(ctx, func() (*model.Batch, error) { return p.session.Window(ctx, d, list) })
}

// Snapshot returns the last seconds of CPU time from the flight recorder, which goes
// on. See [WithFlightRecorder]. The batch goes to no exporter.
func (p *Profiler) Snapshot(ctx context.Context) (*exporter.Batch, error) {
	return p.onDemand(orBackground(ctx), func() (*model.Batch, error) { return p.session.Snapshot() })
}

func (p *Profiler) onDemand(ctx context.Context, take func() (*model.Batch, error)) (*exporter.Batch, error) {
	var batch *model.Batch
	err := ctx.Err()
	switch {
	case !p.started():
		err = session.ErrStopped
	case p.disabled:
		err = errors.New(disabledByVariable)
	case err == nil:
		batch, err = take()
	}
	if err != nil {
		return nil, fmt.Errorf("selfperf: %w", err)
	}
	return (*exporter.Batch)(model.Seal(batch)), nil
}
