// Package bubble gets out of a testing/synctest bubble.
//
// Inside one, time is false, and a channel, a timer or a wait group that is shared with a
// goroutine outside kills the process. So the profiler does nothing in there but set labels.
package bubble

import (
	"context"
	"runtime"
	"sync"
	"time"
)

// inside reports whether the caller is in a bubble, whose times have no monotonic reading.
func inside() bool {
	now := time.Now()
	return now == now.Round(0) //nolint:staticcheck // Equal would ignore that reading
}

// Outside calls f, and if the caller is in a bubble, on a goroutine that is not. There it costs
// a garbage collection, and f gets a context that ends with ctx, or when as much real time has
// passed as ctx had left. The bubble's clock stands still meanwhile.
func Outside(ctx context.Context, f func(context.Context)) {
	if !inside() {
		f(ctx)
		return
	}
	deadline, limited := ctx.Deadline()
	left, ended := time.Until(deadline), ctx.Err()
	var outer context.Context
	var cancel context.CancelFunc
	run(func() {
		if outer = context.Background(); limited && ended != context.Canceled {
			outer, cancel = context.WithTimeout(outer, left)
		} else {
			outer, cancel = context.WithCancel(outer)
		}
		outer.Done() // makes the channel, which must not belong to the bubble
	})
	if ended != nil {
		cancel()
	}
	defer cancel()
	defer context.AfterFunc(ctx, cancel)()
	run(func() { f(outer) })
}

// run relies on cleanups running outside any bubble, and on a mutex being free to cross.
func run(f func()) {
	done := new(sync.Mutex)
	done.Lock()
	// A pointer keeps the object out of the blocks that tiny ones share.
	runtime.AddCleanup(new(*byte), func(done *sync.Mutex) {
		go func() {
			defer done.Unlock()
			f()
		}()
	}, done)
	runtime.GC()
	done.Lock()
}
