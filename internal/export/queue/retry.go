package queue

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"
)

// Transient is the error of an export that is worth another try.
type Transient struct {
	Err error
	// After is how long the backend asked to be left alone.
	After time.Duration
	// Unreachable says that no connection could be made.
	Unreachable bool
	// Resume sends what is left of the batch, and nothing twice.
	Resume func(context.Context) error
}

func (t *Transient) Error() string { return t.Err.Error() }
func (t *Transient) Unwrap() error { return t.Err }

// Partial is the error of an export that the backend took, but not whole or
// not without a warning.
type Partial struct {
	Rejected uint64 // profiles
	Message  string
}

func (p *Partial) Error() string {
	return fmt.Sprintf("the backend took the export, but rejected %d profiles: %s", p.Rejected, p.Message)
}

const (
	firstBackoff  = 500 * time.Millisecond
	maxBackoff    = 20 * time.Second
	maxRetryAfter = 10 * time.Minute
	// retryBudget bounds the retries of an export that no queue looks after.
	retryBudget = time.Minute
)

// pause is how long to wait after t, which followed that many failures in a
// row. Jitter spreads a fleet's retries, and only ever adds to the wait.
func (t *Transient) pause(failures int) time.Duration {
	backoff := min(firstBackoff<<min(failures, 16), maxBackoff)
	return max(backoff, t.demanded()) + rand.N(backoff/2)
}

func (t *Transient) demanded() time.Duration { return min(t.After, maxRetryAfter) }

// queued marks the context of an export whose retries a queue will make.
type queued struct{}

// Retry calls send. Under a queue it returns the result at once, for the queue
// to retry for as long as it has room. Otherwise it resumes after each
// [Transient] error itself, for a minute or until ctx is done.
func Retry(ctx context.Context, send func(context.Context) error) error {
	if ctx.Value(queued{}) != nil {
		return send(ctx)
	}
	giveUp := time.Now().Add(retryBudget)
	for failures := 0; ; failures++ {
		err := send(ctx)
		t, ok := errors.AsType[*Transient](err)
		if !ok {
			return err
		}
		next := time.Now().Add(t.pause(failures))
		if next.After(giveUp) || !sleepUntil(ctx, next) {
			return t.Err
		}
		send = t.Resume
	}
}

// sleepUntil reports whether it reached the time with ctx still alive. It does
// not wait for a time past the deadline of ctx.
func sleepUntil(ctx context.Context, t time.Time) bool {
	if deadline, ok := ctx.Deadline(); ok && deadline.Before(t) {
		return false
	}
	timer := time.NewTimer(time.Until(t))
	defer timer.Stop()
	select {
	case <-timer.C:
		return ctx.Err() == nil
	case <-ctx.Done():
		return false
	}
}
