package queue

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// bound returns the context for which a flush waits.
func (q *queue) bound(ctx context.Context) (context.Context, context.CancelFunc) {
	if q.traits.Local {
		ctx = context.WithoutCancel(ctx)
	}
	return context.WithTimeout(ctx, q.traits.Timeout)
}

// flush waits until the queue is empty, and leaves it as it is if that fails.
func (q *queue) flush(ctx context.Context) error {
	ctx, cancel := q.bound(ctx)
	defer cancel()
	defer context.AfterFunc(ctx, func() { q.locked(q.changed.Broadcast) })()
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.flushes++; q.flushes == 1 {
		q.hurry()
		q.calm, q.hurry = context.WithCancel(q.open)
	}
	for q.queued() > 0 && q.unreachable != q.calm && ctx.Err() == nil {
		q.changed.Wait()
	}
	q.flushes--
	err := q.flushErr
	if n := q.queued(); n > 0 {
		err = fmt.Errorf("%d of the batches still wait: %w", n, errors.Join(ctx.Err(), q.stats.LastError))
	}
	if err != nil {
		return fmt.Errorf("%s: %w", q.stats.Name, err)
	}
	return nil
}

func (q *queue) close(ctx context.Context) error {
	ctx, cancel := q.bound(ctx)
	defer cancel()
	defer q.kill(nil)

	q.mu.Lock()
	q.closed, q.closing = true, ctx
	q.changed.Broadcast()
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
	q.changed.Broadcast()
}
