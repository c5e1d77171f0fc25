// Package queue carries batches to exporters. Each exporter has a queue and
// a goroutine of its own, so none can delay the profiler or another exporter.
package queue

import (
	"context"
	"errors"
	"log/slog"
	"runtime"
	"sync"
	"time"

	"github.com/selfperf/selfperf/exporter"
	"github.com/selfperf/selfperf/internal/export"
	"github.com/selfperf/selfperf/internal/model"
)

// Config is the settings of a [Delivery]. Its zero value is the defaults.
type Config struct {
	// Logger hears of each outage once, and of its end. Nil is silent.
	Logger *slog.Logger
	// MaxQueueBytes bounds what waits for one exporter, in packed form. The
	// default, 8 MiB and 2 MiB for each processor, holds five minutes at 99 Hz.
	MaxQueueBytes int
	// Timeout is for exporters whose [export.Traits] name none.
	Timeout time.Duration
}

// Stats is the record of one exporter. Each batch that was sent is in exactly
// one of Exported, Failed, Dropped and Queued.
type Stats struct {
	Name        string
	Exported    uint64 // batches that the exporter took
	Failed      uint64 // batches that it refused for good, or panicked on
	Dropped     uint64 // batches pushed out of a full queue, or left at Close
	Rejected    uint64 // profiles that the backend turned down in exported batches
	Retries     uint64 // attempts after the first
	Queued      int    // batches that wait or are being sent
	QueuedBytes int    // of those that wait
	LastError   error  // nil once an export has succeeded again
}

// Delivery is the queues of a set of exporters. Its methods may be called from
// any goroutine.
type Delivery struct {
	queues []*queue
	close  sync.Once
	err    error // of Close
}

// New starts a goroutine for each exporter. Close ends them, and shuts the
// exporters down.
func New(cfg Config, exporters ...exporter.Exporter) *Delivery {
	if cfg.Logger == nil {
		cfg.Logger = slog.New(slog.DiscardHandler)
	}
	if cfg.MaxQueueBytes <= 0 {
		cfg.MaxQueueBytes = (8 + 2*runtime.GOMAXPROCS(0)) << 20
	}
	if cfg.Timeout <= 0 {
		cfg.Timeout = export.DefaultTimeout
	}
	d := &Delivery{}
	for _, e := range exporters {
		q := newQueue(cfg, e)
		d.queues = append(d.queues, q)
		go q.run()
	}
	return d
}

// Send queues batches of one resource for every exporter, and waits for none. An exporter that can
// gets them as one, and so need not wait for its backend once for each.
func (d *Delivery) Send(batches ...*model.Batch) {
	if len(batches) == 1 {
		d.send(batches[0], func(*queue) bool { return true })
		return
	}
	var joined model.Batch
	for _, b := range batches {
		d.send(b, func(q *queue) bool { return !q.traits.Joins })
		joined.Resource, joined.Profiles = b.Resource, append(joined.Profiles, b.Profiles...)
	}
	d.send(&joined, func(q *queue) bool { return q.traits.Joins && len(joined.Profiles) > 0 })
}

// send packs b if an exporter is behind, which costs less than it did to build it.
func (d *Delivery) send(b *model.Batch, wanted func(*queue) bool) {
	shared := sync.OnceValue(func() packed { return pack(b) })
	for _, q := range d.queues {
		if wanted(q) && !q.offer(b) {
			q.push(&job{made: time.Now(), packed: shared(), bytes: len(shared().data)})
		}
	}
}

// Close flushes the queues, and returns an error if any of that, or the last
// batch sent, was lost. It returns when ctx is done or each exporter's timeout
// has passed, whichever is first, even if an exporter hangs; only files are
// written past the end of ctx. A backend that cannot be connected to is tried
// once. Later calls return the same result.
func (d *Delivery) Close(ctx context.Context) error {
	d.close.Do(func() { d.err = d.each(ctx, (*queue).close) })
	return d.err
}

// Flush waits as Close does, but what could not be exported stays in the queues.
func (d *Delivery) Flush(ctx context.Context) error { return d.each(ctx, (*queue).flush) }

func (d *Delivery) each(ctx context.Context, f func(*queue, context.Context) error) error {
	errs := make([]error, len(d.queues))
	var wg sync.WaitGroup
	for i, q := range d.queues {
		wg.Go(func() { errs[i] = f(q, ctx) })
	}
	wg.Wait()
	return errors.Join(errs...)
}

// Stats returns the record of each exporter, in the order given to [New].
func (d *Delivery) Stats() []Stats {
	all := make([]Stats, len(d.queues))
	for i, q := range d.queues {
		all[i] = q.snapshot()
	}
	return all
}
