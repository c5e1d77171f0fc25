// Package wall samples every goroutine, whether it runs or waits. It also follows the goroutines
// of watched requests: see [Follow].
//
// At each tick it glances at the runtime's own record of each goroutine, while
// the program goes on. What it sees stands for the time since the tick before.
// A goroutine that has moved is read: its tags, and its stack in place. One that
// has not costs only the glance, and its time is handed over when it moves, or at
// the next flush. The stack of a running goroutine cannot be read, so it is
// taken from a CPU sample.
package wall

import (
	"errors"
	"io"
	"time"

	"github.com/selfperf/selfperf/internal/engine"
	"github.com/selfperf/selfperf/internal/event"
	"github.com/selfperf/selfperf/internal/goruntime"
	"github.com/selfperf/selfperf/internal/request/capture"
	"github.com/selfperf/selfperf/internal/sample"
	"github.com/selfperf/selfperf/internal/stitch"
)

// Config says what to sample.
type Config struct {
	// Event gives the highest rate, which falls as far as it must to bound the
	// cost, and the limits of a stack.
	Event event.Event

	// Sink gets no call of Raw. Its samples still have the profiler's own labels.
	Sink  engine.Sink
	Store *capture.Store

	// WakeFD is an eventfd that wakes the reader, or 0 if there is none. InReader reports whether
	// the present call is that goroutine's.
	WakeFD   int
	InReader func() bool

	// Layout is nil if the runtime's is unknown. Then the rest is not used.
	Layout *goruntime.Layout
	Code   stitch.Code
	// Memory reads the stacks of threads. Without it, no native frames are seen.
	Memory io.ReaderAt
}

// Stream is the wall event being sampled.
type Stream interface {
	engine.Stream
	// Observe takes a sample of CPU time, with the profiler's own labels still
	// there. Samples must come within [Lag] of being taken.
	Observe(*sample.Stack)
	// Prepare does a few milliseconds of the work of the Flush or Close that must follow.
	Prepare() (more bool)
}

// Lag is how long the time of a running goroutine waits for its CPU sample.
const Lag = 40 * time.Millisecond

// asleep is how long a stream may be left alone while no request is watched.
// The store wakes the reader for the next one.
const asleep = time.Hour

// Open starts to sample. If it cannot read the runtime's list of goroutines, it
// uses the runtime's goroutine profile.
func Open(c Config) (Stream, error) {
	goroutines, err := c.goroutines()
	if err != nil {
		return openFallback(c, err, nil)
	}
	return newScanner(c, goroutines), nil
}

// Follow starts a stream that shows the store what the goroutines of watched requests do, and
// who keeps them waiting. Its sink gets nothing.
func Follow(c Config) (engine.Stream, error) {
	goroutines, err := c.goroutines()
	if err != nil {
		return openFallback(c, err, (*fallback).sight)
	}
	return newFollower(c, goroutines), nil
}

func (c *Config) goroutines() (*goruntime.Goroutines, error) {
	if c.Layout == nil {
		return nil, errors.New("the layout of this Go runtime is not known on this system")
	}
	return goruntime.LoadGoroutines(c.Layout)
}
