package queue

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"runtime/pprof"
	"slices"
	"time"

	"github.com/selfperf/selfperf/exporter"
	"github.com/selfperf/selfperf/internal/export"
	"github.com/selfperf/selfperf/internal/model"
)

// run is the queue's worker.
func (q *queue) run() {
	defer close(q.done)
	// Exports are not part of whatever request started the profiler.
	pprof.SetGoroutineLabels(context.Background())
	for j := q.next(); j != nil; j = q.next() {
		q.deliver(j)
	}
	if r := contain(q.closing, q.exporter.Shutdown); r.err != nil {
		q.abandon(fmt.Errorf("shutting down: %w", r.err))
	}
}

// deliver settles a job, or puts what is left of it at the back of the queue.
func (q *queue) deliver(j *job) {
	t := &turn{queue: q, job: j, results: map[export.Key]error{}}
	var r result
	idle := false
	switch left := j.postponed; {
	case left != nil:
		j.postponed = nil
		for _, attempt := range left {
			r = t.call(func(ctx context.Context) error {
				_, err := t.Run(ctx, export.Key{Batch: &attempt}, attempt)
				return errors.Join(r.err, err)
			})
		}
	case j.batch == nil:
		if j.batch, r.err = j.packed.unpack(); r.err != nil {
			break
		}
		fallthrough
	default:
		idle = !slices.ContainsFunc(j.batch.Profiles, func(p *model.Profile) bool { return len(p.Samples) > 0 })
		r = t.export((*exporter.Batch)(model.Seal(j.batch)))
	}
	t.end()
	if r.err = cmp.Or(r.err, j.err); j.postponed != nil {
		j.err, j.batch, j.packed = r.err, nil, packed{}
		q.requeue(j)
		return
	}
	lost := r.err != nil
	if !lost && j.partial != (export.Partial{}) {
		r.err = &j.partial
	}
	// An exporter may have nothing to send of an idle interval, and then its
	// success does not show that an outage is over.
	if r.err != nil || !idle {
		q.report(r)
	}
	q.settle(j, r.err, lost)
}

// export calls the exporter, and again for as long as it asks for that.
func (t *turn) export(batch *exporter.Batch) result {
	q := t.queue
	for {
		hurry := q.hurried()
		r := t.call(func(ctx context.Context) error { return q.exporter.Export(ctx, batch) })
		if r.retry == nil {
			return r
		}
		if q.report(r); !q.backOff(q.life, hurry, t.job, r.retry) {
			return r
		}
	}
}

// hurried returns the context that the next Flush or Close ends, or that Close has ended.
func (q *queue) hurried() context.Context {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.closed {
		return nil
	}
	return q.calm
}

// backOff waits after a failure, and reports whether j gets another attempt. calm is the result
// of hurried from before the attempt that failed.
func (q *queue) backOff(ctx, calm context.Context, j *job, t *export.Transient) bool {
	var failures int
	q.locked(func() {
		if t.Progressed {
			q.failures = 0
		}
		failures = q.failures
		q.failures++
		if q.flushes > 0 || q.closed {
			failures = min(failures, 1) // time is short
		}
		if t.Unreachable && calm == q.calm {
			q.unreachable = calm
			q.changed.Broadcast()
		}
	})
	now, waited := time.Now(), false
	switch {
	case calm == nil:
		waited = !t.Unreachable && sleepUntil(ctx, q.closing, now.Add(t.Pause(failures)))
	case sleepUntil(ctx, calm, now.Add(t.Pause(failures))):
		waited = true
	default:
		// Flush and Close cut our own backoff short, but not the backend's.
		end := now.Add(t.Demanded())
		waited = sleepUntil(ctx, q.open, end) || q.open.Err() != nil && sleepUntil(ctx, q.closing, end)
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	switch {
	case q.abandoned:
	case waited && !q.overflow: // j is the oldest, so it goes once the queue has overflowed
		q.stats.Retries++
		return true
	case waited || q.closed:
		j.dropped = true
		// Behind a wrapper there may be other places, which the next batches can still reach.
		q.hopeless = !waited && q.traits.Name != ""
	}
	return false
}

// sleepUntil reports whether it reached a time while both contexts were alive.
func sleepUntil(ctx, other context.Context, t time.Time) bool {
	if deadline, ok := other.Deadline(); ok && deadline.Before(t) {
		return false
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(other, cancel)()
	return export.SleepUntil(ctx, t)
}

// settle counts the worker's batch. err can be a warning about one that is not lost.
func (q *queue) settle(j *job, err error, lost bool) {
	q.mu.Lock()
	if q.hopeless && !q.abandoned {
		q.mu.Unlock()
		q.abandon(err)
		return
	}
	defer q.mu.Unlock()
	if q.abandoned {
		return
	}
	q.busy = false
	q.changed.Broadcast()
	switch {
	case lost && j.dropped:
		q.stats.Dropped++
	case lost:
		q.stats.Failed++
		q.failures = 0
	default:
		q.stats.Exported++
		q.stats.Rejected += j.partial.Rejected
		q.failures = 0
	}
	// The last batch before a flush may be settled before the flush begins.
	if lost || j.partial.Rejected > 0 {
		q.flushErr = err
	} else if !q.closed && q.flushes == 0 {
		q.flushErr = nil
	}
}

// report notes how an attempt went, and logs when an outage begins or ends.
func (q *queue) report(r result) {
	q.mu.Lock()
	if q.abandoned {
		q.mu.Unlock()
		return
	}
	changed := q.outage != (r.err != nil)
	q.outage, q.stats.LastError = r.err != nil, r.err
	if r.err == nil && len(q.waiting) == 0 {
		q.dropping = false
	}
	q.mu.Unlock()
	switch {
	case !changed:
	case r.err == nil:
		q.log.Info("selfperf: exports succeed again")
	case r.stack != nil:
		q.log.Error("selfperf: an exporter panicked", "error", r.err, "stack", string(r.stack))
	default:
		q.log.Warn("selfperf: an export failed; further failures are only counted", "error", r.err, "retrying", r.retry != nil)
	}
}

// result is how a call into an exporter ended.
type result struct {
	err   error
	retry *export.Transient // if err asks for one
	stack []byte            // of a panic
}

// contain calls f on a goroutine of its own, so that neither a panic nor
// runtime.Goexit reaches the caller. An error's methods are foreign code too,
// so the error is taken apart there.
func contain(ctx context.Context, f func(context.Context) error) result {
	done := make(chan result)
	go func() {
		r := result{err: errors.New("the exporter called runtime.Goexit")}
		defer func() {
			if v := recover(); v != nil {
				r = result{err: fmt.Errorf("the exporter panicked: %v", v), stack: debug.Stack()}
			}
			done <- r
		}()
		if r.err = f(ctx); r.err != nil {
			_ = r.err.Error()
			if retry, ok := errors.AsType[*exporter.RetryError](r.err); ok {
				r.retry = &export.Transient{Err: r.err, After: retry.After}
			}
		}
	}()
	return <-done
}
