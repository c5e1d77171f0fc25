package leak

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"runtime/pprof"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// Holdings is what a process holds.
type Holdings struct {
	Descriptors []string // what each is open on
	Timers      int      // that send SIGURG, and the interval timer of SIGPROF
	Mappings    int      // of perf rings, BPF maps and sample buffers
	Goroutines  int
	Heap        uint64 // live bytes
}

// Measure returns the holdings now.
func Measure() (h Holdings, err error) {
	time.AfterFunc(time.Hour, func() {}).Stop() // the runtime opens its poller on first use
	// Finalizers run after one collection, and pools are emptied by two. Descriptors
	// come first, since a finalizer would close one that was forgotten.
	err = errors.Join(h.listDescriptors(), h.countTimers(), h.countMappings())
	h.Goroutines = runtime.NumGoroutine()
	runtime.GC()
	h.Heap = LiveHeap()
	return h, err
}

// LiveHeap collects, and returns the bytes that are left.
func LiveHeap() uint64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return stats.HeapAlloc
}

func (h *Holdings) listDescriptors() error {
	entries, err := os.ReadDir("/proc/self/fd")
	for _, entry := range entries {
		if target, err := os.Readlink("/proc/self/fd/" + entry.Name()); err == nil { // but for the listing's own
			h.Descriptors = append(h.Descriptors, target)
		}
	}
	return err
}

// countTimers leaves out the runtime's timers, which each thread deletes when it next
// schedules a goroutine.
func (h *Holdings) countTimers() error {
	if timer, err := unix.Getitimer(unix.ItimerProf); err != nil {
		return err
	} else if timer != (unix.Itimerval{}) {
		h.Timers++
	}
	timers, err := os.ReadFile("/proc/self/timers")
	h.Timers += strings.Count(string(timers), fmt.Sprintf("signal: %d/", unix.SIGURG))
	if errors.Is(err, os.ErrNotExist) { // a kernel without CONFIG_CHECKPOINT_RESTORE
		return nil
	}
	return err
}

// countMappings knows a sample buffer by its flags: no reserve, and no huge pages.
func (h *Holdings) countMappings() error {
	smaps, err := os.ReadFile("/proc/self/smaps")
	for line := range strings.Lines(string(smaps)) {
		if strings.Contains(line, "anon_inode:") || strings.HasPrefix(line, "VmFlags:") && strings.Contains(line, " nr") && strings.Contains(line, " nh") {
			h.Mappings++
		}
	}
	return err
}

// heapSlack is for what the runtime and libraries keep for good, such as the records of
// threads and goroutines that have ended.
const heapSlack = 4 << 20

// Check returns an error if the process holds more now than it did then. It waits up to
// the given time for goroutines that have said that they are done, but have not ended.
func (h Holdings) Check(patience time.Duration) error {
	for end := time.Now().Add(patience); runtime.NumGoroutine() > h.Goroutines && time.Now().Before(end); {
		time.Sleep(time.Millisecond)
	}
	now, err := Measure()
	errs := []error{err}
	leaked := func(what string, before, after any) {
		errs = append(errs, fmt.Errorf("leaked %s: from %v to %v", what, before, after))
	}
	if len(now.Descriptors) > len(h.Descriptors) {
		leaked("descriptors", slices.Sorted(slices.Values(h.Descriptors)), slices.Sorted(slices.Values(now.Descriptors)))
	}
	if now.Timers > h.Timers {
		leaked("timers", h.Timers, now.Timers)
	}
	if now.Mappings > h.Mappings {
		leaked("mappings", h.Mappings, now.Mappings)
	}
	if now.Heap > h.Heap+heapSlack {
		leaked("memory", h.Heap, now.Heap)
	}
	if now.Goroutines > h.Goroutines {
		var stacks strings.Builder
		errs = append(errs, pprof.Lookup("goroutine").WriteTo(&stacks, 1))
		leaked("goroutines", h.Goroutines, stacks.String())
	}
	return errors.Join(errs...)
}
