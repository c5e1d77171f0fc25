//go:build amd64 || arm64

package sampler

import (
	"context"
	"fmt"
	"io"
	"math"
	"os"
	"runtime"
	"time"

	"golang.org/x/sys/unix"

	"github.com/selfperf/selfperf/internal/code/mapping"
	"github.com/selfperf/selfperf/internal/engine/probe/signal"
	"github.com/selfperf/selfperf/internal/goruntime"
	"github.com/selfperf/selfperf/internal/platform/clock"
	"github.com/selfperf/selfperf/internal/platform/host"
	"github.com/selfperf/selfperf/internal/platform/perf"
	"github.com/selfperf/selfperf/internal/platform/poller"
	"github.com/selfperf/selfperf/internal/platform/threads"
)

// Env is what the streams of one profiler share. Calls of its methods and of
// theirs must not overlap.
type Env struct {
	poller  *poller.Poller
	maps    *mapping.Table
	layout  *goruntime.Layout
	threads *threads.Tracker

	machines *goruntime.Machines // nil if unknown
	guard    *signal.Guard
	openedAt int64
	retired  []retiredTimer

	// Descriptors and locked memory are the program's. These are our share.
	descriptors, maxDescriptors int
	locked                      int

	scratch []byte // for a record that wraps around its ring
}

// Bounds on what we take.
const (
	descriptorShare = 8 // one in this many of RLIMIT_NOFILE
	mostDescriptors = 4096
	mostLocked      = 64 << 20
)

// NewEnv starts to follow the process's threads. It reads the process through memory, which may be nil.
func NewEnv(p *poller.Poller, maps *mapping.Table, layout *goruntime.Layout, memory io.ReaderAt, rights *host.Rights) (*Env, error) {
	tracker, err := threads.Open(p, maps)
	if err != nil {
		return nil, fmt.Errorf("listing threads: %w", err)
	}
	e := &Env{poller: p, maps: maps, layout: layout, threads: tracker, openedAt: clock.Monotonic()}
	e.machines, _ = goruntime.LoadMachines(layout) // without it each thread must prove to be safe
	e.guard = signal.NewGuard(e.machines, memory, rights.Safe.RobustList == nil)
	tracker.OnExit = e.guard.Forget
	var files unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_NOFILE, &files) == nil {
		e.maxDescriptors = int(min(files.Cur/descriptorShare, mostDescriptors))
	}
	return e, nil
}

// Poll acts on threads that have come and gone. Call it before the streams' own.
func (e *Env) Poll() time.Duration { return min(e.threads.Poll(clock.Monotonic()), e.deleteRetired()) }

// ThreadName returns the name of a thread, or "".
func (e *Env) ThreadName(tid int32) string { return e.threads.Name(tid) }

// Close frees the environment, after its streams. It may wait for threads to take their last
// signals, until ctx is done.
func (e *Env) Close(ctx context.Context) {
	e.guard.Close()
	e.afterRetired(ctx, e.threads.Close)
}

func (e *Env) spareDescriptors() int {
	return e.maxDescriptors - e.descriptors - e.threads.Descriptors()
}

func (e *Env) scratchBuffer() []byte {
	if e.scratch == nil {
		e.scratch = make([]byte, perf.MaxRecord)
	}
	return e.scratch
}

// lockable returns how much memory our rings may lock: half of what the kernel
// would allow.
func lockable(r *host.Rights) int {
	if r.Caps.Has(unix.CAP_IPC_LOCK) && !r.UserNamespace || r.Paranoid == -1 {
		return mostLocked
	}
	allowed := uint64(max(r.MlockKB, 0))<<10*uint64(runtime.NumCPU()) + min(r.Memlock, math.MaxInt32)
	return int(min(allowed/2, mostLocked))
}

// pagesFor returns the largest power of two of pages within a size, or one.
func pagesFor(bytes int) int {
	pages := 1
	for 2*pages*os.Getpagesize() <= bytes {
		pages *= 2
	}
	return pages
}
