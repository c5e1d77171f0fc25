package queue

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/selfperf/selfperf/exporter"
	"github.com/selfperf/selfperf/internal/export"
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
// that batch until it is settled, the queue overflows, or Close gives up. A batch that
// the backend keeps refusing goes to the back, so that it blocks no other.
type queue struct {
	exporter exporter.Exporter
	traits   export.Traits
	maxBytes int
	log      *slog.Logger

	// life is the parent of all exports. Close ends it when its time is up.
	life context.Context
	kill context.CancelCauseFunc
	// open ends when Close is called, which first sets closing to its context.
	open    context.Context
	shut    context.CancelFunc
	closing context.Context
	done    chan struct{} // closed when the worker has ended

	mu       sync.Mutex
	changed  sync.Cond // on mu
	waiting  []*job
	failures int // attempts in a row, so that backoff does not start anew with each batch
	// calm ends, and is replaced, when a flush begins. unreachable is the one under which the last
	// attempt that found no backend began.
	calm, unreachable context.Context
	hurry             context.CancelFunc
	flushes           int  // under way
	hopeless          bool // Close need not try the other batches
	busy              bool // the worker holds a batch
	overflow          bool // batches newer than the worker's have been dropped
	closed            bool
	abandoned         bool  // the counts are final
	outage            bool  // a failure is logged, and no success has followed
	dropping          bool  // the same, for a full queue
	flushErr          error // what was lost of the last batch, or since a flush began
	stats             Stats
}

func newQueue(cfg Config, e exporter.Exporter) *queue {
	q := &queue{exporter: e, maxBytes: cfg.MaxQueueBytes, done: make(chan struct{})}
	if own, ok := e.(interface{ Traits() export.Traits }); ok {
		q.traits = own.Traits()
	}
	q.traits.Timeout = cmp.Or(q.traits.Timeout, cfg.Timeout)
	q.stats.Name = cmp.Or(q.traits.Name, fmt.Sprintf("%T", e))
	q.log = cfg.Logger.With("exporter", q.stats.Name)
	q.changed.L = &q.mu
	q.life, q.kill = context.WithCancelCause(context.Background())
	q.open, q.shut = context.WithCancel(context.Background())
	q.calm, q.hurry = context.WithCancel(q.open)
	return q
}

func (q *queue) locked(f func()) {
	q.mu.Lock()
	defer q.mu.Unlock()
	f()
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
		q.waiting = append(q.waiting, &job{batch: b, made: time.Now()})
		q.changed.Broadcast()
	}
	return true
}

// push adds j, and drops the oldest past the bound. The newest always stays.
func (q *queue) push(j *job) {
	q.mu.Lock()
	if q.closed {
		q.stats.Dropped++
		q.mu.Unlock()
		return
	}
	wasDropping := q.dropping
	q.waiting = append(q.waiting, j)
	q.stats.QueuedBytes += j.bytes
	for len(q.waiting) > 1 && q.full() {
		q.shift()
		q.stats.Dropped++
		q.overflow, q.dropping = true, true
	}
	began := q.dropping && !wasDropping
	q.changed.Broadcast()
	q.mu.Unlock()
	if began {
		q.log.Warn("selfperf: the export queue is full; the oldest profiles are being dropped")
	}
}

// full reports whether the oldest job must go. The caller holds mu.
func (q *queue) full() bool {
	bytes := q.stats.QueuedBytes
	return bytes > q.maxBytes || bytes > staleBytes && time.Since(q.waiting[0].made) > staleAge
}

// shift removes the oldest job. The caller holds mu.
func (q *queue) shift() *job {
	j := q.waiting[0]
	q.waiting[0] = nil
	q.waiting = q.waiting[1:]
	q.stats.QueuedBytes -= j.bytes
	j.bytes = 0
	return j
}

// next waits for a job, and returns nil if none will come.
func (q *queue) next() *job {
	q.mu.Lock()
	defer q.mu.Unlock()
	for len(q.waiting) == 0 {
		if q.closed {
			return nil
		}
		q.changed.Wait()
	}
	q.busy, q.overflow = true, false
	return q.shift()
}

// requeue puts the worker's job at the back.
func (q *queue) requeue(j *job) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if !q.abandoned {
		q.waiting, q.busy = append(q.waiting, j), false
		q.stats.QueuedBytes += j.bytes
	}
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
