package export

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"
)

const (
	firstBackoff  = 500 * time.Millisecond
	maxBackoff    = 20 * time.Second
	maxRetryAfter = 10 * time.Minute
	// retryBudget bounds the retries of an export that no queue looks after.
	retryBudget = time.Minute
)

// Pause is how long to wait after t, which followed that many failures in a
// row. Jitter spreads a fleet's retries, and only ever adds to the wait.
func (t *Transient) Pause(failures int) time.Duration {
	backoff := min(firstBackoff<<min(failures, 16), maxBackoff)
	return max(backoff, t.Demanded()) + rand.N(backoff/2)
}

// Demanded is the part of the pause that the backend asked for.
func (t *Transient) Demanded() time.Duration { return min(t.After, maxRetryAfter) }

// Attempt sends what is left of one batch to one place. After a [Transient] error it can be
// called again, and sends nothing twice.
type Attempt func(context.Context) error

// Key names one batch on its way to one place, by pointers to the two.
type Key struct{ Exporter, Batch any }

// Supervisor is a queue as an exporter sees it, through any wrappers of the program's.
type Supervisor interface {
	// Run repeats an attempt for as long as the queue has room. It does so only once for a
	// key, and gives the same result if a wrapper is asked to export the batch again. It
	// returns false, and does nothing, if the queue is done with the batch.
	Run(context.Context, Key, Attempt) (handled bool, err error)
}

type supervisorKey struct{}

// Supervised returns a context under which [Retry] leaves the retries to s.
func Supervised(ctx context.Context, s Supervisor) context.Context {
	return context.WithValue(ctx, supervisorKey{}, s)
}

// Retry repeats an attempt while it fails for a passing reason: as the context's [Supervisor]
// sees fit, or else for a minute, and no longer than until ctx is done. So its error is final,
// and a wrapper that calls several exporters needs to know nothing of retries.
func Retry(ctx context.Context, key Key, attempt Attempt) error {
	if s, ok := ctx.Value(supervisorKey{}).(Supervisor); ok {
		if handled, err := s.Run(ctx, key, attempt); handled {
			return err
		}
	}
	giveUp := time.Now().Add(retryBudget)
	for failures := 0; ; failures++ {
		err := attempt(ctx)
		t, ok := errors.AsType[*Transient](err)
		if !ok {
			return err
		}
		if t.Progressed {
			failures = 0
		}
		if next := time.Now().Add(t.Pause(failures)); next.After(giveUp) || !SleepUntil(ctx, next) {
			return t.Err
		}
	}
}

// SleepUntil reports whether it reached the time with ctx still alive. It does
// not wait for a time past the deadline of ctx.
func SleepUntil(ctx context.Context, t time.Time) bool {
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
