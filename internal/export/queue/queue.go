package queue

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/selfperf/selfperf/exporter"
	"github.com/selfperf/selfperf/internal/model"
)

const (
	// grace is how long Close waits for an exporter to notice that time is up.
	grace = 100 * time.Millisecond

	// What has waited longer than staleAge goes once the queue holds more than
	// staleBytes. A program that has no backend at all thus keeps little, and
	// does not creep up to the full bound.
	staleAge   = 10 * time.Minute
	staleBytes = 1 << 20
)

// queue holds what waits for one exporter. Senders add at the back, and drop
// from the front when it is full. One worker takes from the front, and retries
// that batch until it is settled, the queue overflows, or Close gives up.
type queue struct {
	exporter exporter.Exporter
	traits   Traits
	maxBytes int
	log      *slog.Logger

	// life is the parent of all exports. Close ends it when its time is up.
	life context.Context
	kill context.CancelCauseFunc
	// open ends when Close is called, which first sets flush to its context.
	open  context.Context
	shut  context.CancelFunc
	flush context.Context
	done  chan struct{} // closed when the worker has ended

	mu        sync.Mutex
	changed   sync.Cond // on mu: there is work, or the queue is closed
	waiting   []parcel
	busy      bool // the worker holds a batch
	overflow  bool // batches newer than the worker's have been dropped
	closed    bool
	abandoned bool  // the counts are final
	outage    bool  // a failure is logged, and no success has followed
	dropping  bool  // the same, for a full queue
	flushErr  error // what was lost of the last batch, or since Close was called
	stats     Stats
}

func newQueue(cfg Config, e exporter.Exporter) *queue {
	q := &queue{exporter: e, maxBytes: cfg.MaxQueueBytes, done: make(chan struct{})}
	if own, ok := e.(interface{ Traits() Traits }); ok {
		q.traits = own.Traits()
	}
	q.traits.Timeout = cmp.Or(q.traits.Timeout, cfg.Timeout)
	q.stats.Name = cmp.Or(q.traits.Name, fmt.Sprintf("%T", e))
	q.log = cfg.Logger.With("exporter", q.stats.Name)
	q.changed.L = &q.mu
	q.life, q.kill = context.WithCancelCause(context.WithValue(context.Background(), queued{}, true))
	q.open, q.shut = context.WithCancel(context.Background())
	return q
}

// offer takes b as it is, if it need not wait.
func (q *queue) offer(b *model.Batch) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	switch {
	case q.closed:
		q.stats.Dropped++
	case q.busy || len(q.waiting) > 0:
		return false
	default:
		q.waiting = append(q.waiting, parcel{batch: b, made: time.Now()})
		q.changed.Signal()
	}
	return true
}

// push adds p, and drops the oldest past the bound. The newest always stays.
func (q *queue) push(p parcel) {
	q.mu.Lock()
	if q.closed {
		q.stats.Dropped++
		q.mu.Unlock()
		return
	}
	wasDropping := q.dropping
	q.waiting = append(q.waiting, p)
	q.stats.QueuedBytes += len(p.data)
	for len(q.waiting) > 1 && q.full() {
		q.shift()
		q.stats.Dropped++
		q.overflow, q.dropping = true, true
	}
	began := q.dropping && !wasDropping
	q.changed.Signal()
	q.mu.Unlock()
	if began {
		q.log.Warn("selfperf: the export queue is full; the oldest profiles are being dropped")
	}
}

// full reports whether the oldest parcel must go. The caller holds mu.
func (q *queue) full() bool {
	bytes := q.stats.QueuedBytes
	return bytes > q.maxBytes || bytes > staleBytes && time.Since(q.waiting[0].made) > staleAge
}

// shift removes the oldest parcel. The caller holds mu.
func (q *queue) shift() parcel {
	p := q.waiting[0]
	q.waiting[0] = parcel{}
	q.waiting = q.waiting[1:]
	q.stats.QueuedBytes -= len(p.data)
	return p
}

// next waits for a parcel, and reports false if none will come.
func (q *queue) next() (parcel, bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for len(q.waiting) == 0 {
		if q.closed {
			return parcel{}, false
		}
		q.changed.Wait()
	}
	q.busy, q.overflow = true, false
	return q.shift(), true
}

func (q *queue) snapshot() Stats {
	q.mu.Lock()
	defer q.mu.Unlock()
	s := q.stats
	s.Queued = q.queued()
	return s
}

// queued counts the batches that are not settled. The caller holds mu.
func (q *queue) queued() int {
	if q.busy {
		return len(q.waiting) + 1
	}
	return len(q.waiting)
}

func (q *queue) close(ctx context.Context) error {
	if q.traits.Local {
		ctx = context.WithoutCancel(ctx)
	}
	ctx, cancel := context.WithTimeout(ctx, q.traits.Timeout)
	defer cancel()
	defer q.kill(nil)

	q.mu.Lock()
	q.closed, q.flush = true, ctx
	q.changed.Signal()
	q.mu.Unlock()
	q.shut()

	select {
	case <-q.done:
	case <-ctx.Done():
		q.kill(ctx.Err())
		select {
		case <-q.done:
		case <-time.After(grace):
			q.abandon(fmt.Errorf("the exporter did not return: %w", ctx.Err()))
		}
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.flushErr != nil {
		return fmt.Errorf("%s: %w", q.stats.Name, q.flushErr)
	}
	return nil
}

// abandon drops all that is not settled, for the given cause.
func (q *queue) abandon(cause error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if n := q.queued(); n > 0 {
		q.stats.Dropped += uint64(n)
		cause = fmt.Errorf("dropped %d of the batches: %w", n, cause)
	}
	q.waiting, q.busy, q.abandoned, q.stats.QueuedBytes = nil, false, true, 0
	q.stats.LastError, q.flushErr = cause, errors.Join(q.flushErr, cause)
}
