package queue

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/selfperf/selfperf/internal/export"
	"github.com/selfperf/selfperf/internal/model"
)

// job is one batch in one queue.
type job struct {
	made   time.Time
	batch  *model.Batch // nil if it is packed, or only postponed attempts are left
	packed packed
	bytes  int // that it holds while it waits

	// The queue's mutex covers the rest.
	postponed []export.Attempt // what is left to send, after the batches that waited behind it
	err       error            // of a part that failed for good
	partial   export.Partial
	dropped   bool // a part was given up for lack of room or time
}

// turn is one time that the worker takes a job. It is the [export.Supervisor] of this module's
// exporters, which a wrapper may call in any order, at once, or after its own Export has returned.
type turn struct {
	queue *queue
	job   *job

	mu      sync.Mutex
	over    bool
	results map[export.Key]error
	inside  int         // calls of Run under way
	timeout *time.Timer // of the program's own code, which stands still during those
}

// Run implements [export.Supervisor].
func (t *turn) Run(ctx context.Context, key export.Key, attempt export.Attempt) (handled bool, err error) {
	t.mu.Lock()
	err, done := t.results[key]
	if t.over || done {
		defer t.mu.Unlock()
		return !t.over, err
	}
	t.inside++
	t.timeout.Stop()
	t.mu.Unlock()

	defer func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.results[key] = err
		if t.inside--; t.inside == 0 && !t.over {
			t.timeout.Reset(t.queue.traits.Timeout)
		}
	}()
	return true, t.repeat(ctx, attempt)
}

// repeat makes attempts until one settles the matter, or the rest is postponed.
func (t *turn) repeat(ctx context.Context, attempt export.Attempt) error {
	q := t.queue
	for {
		hurry := q.hurried()
		err := attempt(ctx)
		transient, again := errors.AsType[*export.Transient](err)
		if partial, ok := errors.AsType[*export.Partial](err); ok && !again {
			q.locked(func() {
				t.job.partial = export.Partial{Rejected: t.job.partial.Rejected + partial.Rejected, Message: partial.Message}
			})
			return nil
		}
		if !again {
			return err
		}
		q.report(result{err: err, retry: transient})
		if !q.backOff(ctx, hurry, t.job, transient) {
			return transient.Err
		}
		if transient.RefusedBytes > 0 && t.postpone(attempt, transient.RefusedBytes) {
			return nil
		}
	}
}

// refusalsBeforePostponing keeps the order of batches through a short outage.
const refusalsBeforePostponing = 2

// postpone lets the batches that wait go first, in case the backend refuses only this one.
func (t *turn) postpone(attempt export.Attempt, bytes int) (postponed bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	q := t.queue
	q.locked(func() {
		if postponed = !t.over && len(q.waiting) > 0 && (q.failures >= refusalsBeforePostponing || t.job.batch == nil); postponed {
			t.job.postponed, t.job.bytes = append(t.job.postponed, attempt), t.job.bytes+bytes
		}
	})
	return postponed
}

// call gives f a context that ends when the program's own code has taken the exporter's
// timeout. This module's exporters bound each of their attempts themselves.
func (t *turn) call(f func(context.Context) error) result {
	ctx, cancel := context.WithCancelCause(t.queue.life)
	defer cancel(nil)
	t.mu.Lock()
	t.timeout = time.AfterFunc(t.queue.traits.Timeout, func() { cancel(context.DeadlineExceeded) })
	defer t.timeout.Stop()
	t.mu.Unlock()
	return contain(export.Supervised(timed{ctx}, t), f)
}

// timed is a context whose error tells a timeout from a cancellation.
type timed struct{ context.Context }

func (c timed) Err() error { return context.Cause(c.Context) }

func (t *turn) end() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.over = true
}
