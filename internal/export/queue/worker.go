package queue

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"runtime/pprof"
	"slices"
	"time"

	"github.com/selfperf/selfperf/exporter"
	"github.com/selfperf/selfperf/internal/model"
)

// run is the queue's worker.
func (q *queue) run() {
	defer close(q.done)
	// Exports are not part of whatever request started the profiler.
	pprof.SetGoroutineLabels(context.Background())
	for failures := 0; ; {
		p, ok := q.next()
		if !ok {
			break
		}
		failures = q.deliver(p, failures)
	}
	if r := contain(q.flush, q.exporter.Shutdown); r.err != nil {
		q.abandon(fmt.Errorf("shutting down: %w", r.err))
	}
}

// deliver settles one parcel. It takes and returns the number of transient
// failures in a row, so that backoff does not start anew with each batch.
func (q *queue) deliver(p parcel, failures int) int {
	idle := false
	send := func(ctx context.Context) error {
		b, err := p.unpack()
		if err != nil {
			return err
		}
		idle = !slices.ContainsFunc(b.Profiles, func(p *model.Profile) bool { return len(p.Samples) > 0 })
		return q.exporter.Export(ctx, (*exporter.Batch)(model.Seal(b)))
	}
	for ; ; failures++ {
		last := q.open.Err() != nil
		r := q.attempt(send)
		// An exporter may have nothing to send of an idle interval, and then its
		// success does not show that an outage is over.
		if r.err != nil || !idle {
			q.report(r)
		}
		if r.transient == nil {
			q.settle(r)
			return 0
		}
		if !q.backOff(r.transient, failures, last) {
			q.abandon(r.err)
			return 0
		}
		if !q.retry() {
			return failures
		}
		send = r.transient.Resume
	}
}

func (q *queue) attempt(send func(context.Context) error) result {
	ctx, cancel := context.WithTimeout(q.life, q.traits.Timeout)
	defer cancel()
	return contain(ctx, send)
}

// backOff waits for the next attempt, and reports false if Close leaves no room
// for one. closing says that Close was called before the attempt that failed.
func (q *queue) backOff(t *Transient, failures int, closing bool) bool {
	now := time.Now()
	switch {
	case closing && t.Unreachable:
		return false
	case closing:
		// Time is short, so backoff stays short.
		return sleepUntil(q.flush, now.Add(t.pause(min(failures, 1))))
	case sleepUntil(q.open, now.Add(t.pause(failures))):
		return true
	}
	// Close cuts our own backoff short, but not the backend's.
	return sleepUntil(q.flush, now.Add(t.demanded()))
}

// retry reports whether the worker's batch gets another attempt. It is the
// oldest, so it goes once the queue has overflowed.
func (q *queue) retry() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	switch {
	case q.abandoned:
	case q.overflow:
		q.stats.Dropped++
		q.busy = false
	default:
		q.stats.Retries++
	}
	return q.busy
}

// settle counts the worker's batch as exported or failed.
func (q *queue) settle(r result) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.abandoned {
		return
	}
	q.busy = false
	lost := r.err != nil
	switch {
	case r.partial != nil:
		q.stats.Exported++
		q.stats.Rejected += r.partial.Rejected
		lost = r.partial.Rejected > 0
	case lost:
		q.stats.Failed++
	default:
		q.stats.Exported++
	}
	// The last batch before Close may be settled before Close begins.
	if lost {
		q.flushErr = r.err
	} else if !q.closed {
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
		q.log.Warn("selfperf: an export failed; further failures are only counted", "error", r.err, "retrying", r.transient != nil)
	}
}

// result is how a call into an exporter ended.
type result struct {
	err       error
	transient *Transient // within err
	partial   *Partial   // within err
	stack     []byte     // of a panic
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
			r.transient, _ = errors.AsType[*Transient](r.err)
			r.partial, _ = errors.AsType[*Partial](r.err)
		}
	}()
	return <-done
}
