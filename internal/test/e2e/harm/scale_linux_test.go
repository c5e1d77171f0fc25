//go:build amd64 || arm64

package harm

import (
	"os"
	"strconv"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/selfperf/selfperf/internal/platform/clock"
	"github.com/selfperf/selfperf/internal/test/e2e"
	"github.com/selfperf/selfperf/internal/test/e2e/load"
	"github.com/selfperf/selfperf/internal/test/soak/leak"
	"github.com/selfperf/selfperf/profiler"
)

// branch reaches its leaf by another stack for each path.
//
//go:noinline
func branch(path int) {
	switch {
	case path <= 1:
		_ = load.Spin(100_000)
	case path%2 == 0:
		branch(path / 2)
	default:
		branch((path - 1) / 2)
	}
}

// BenchmarkTenfold reports the profiler's CPU time and heap for a job, and as ratios to
// those for one ten times its size. Up to 10 is linear.
func BenchmarkTenfold(b *testing.B) {
	each := func(unit func(i int)) func(*testing.B, int) func() {
		return func(_ *testing.B, n int) func() {
			return func() {
				for i := range n {
					unit(i)
				}
			}
		}
	}
	idle := func() { load.For(time.Second, load.Compute) }
	for _, job := range []struct {
		name    string
		size    int
		prepare func(b *testing.B, n int) (work func())
	}{
		{"threads", 200, func(b *testing.B, n int) func() { _, end := park(n); b.Cleanup(end); return idle }},
		{"stacks", 3000, each(func(i int) { branch(1<<16 + i) })},
		{"tags", 3000, each(func(i int) { e2e.Tag(strconv.Itoa(i), func() { branch(1) }) })},
		{"mappings", 500, func(b *testing.B, n int) func() { return func() { mapCode(b, n); idle() } }},
	} {
		var cpu, heap [2]float64
		for i, n := range []int{job.size, 10 * job.size} {
			b.Run(job.name+"="+strconv.Itoa(n), func(b *testing.B) {
				work := job.prepare(b, n)
				for b.Loop() {
					cpu[i], heap[i] = costOf(b, work)
				}
				b.ReportMetric(0, "ns/op")
				b.ReportMetric(cpu[i]/1e6, "cpu-ms")
				b.ReportMetric(heap[i]/(1<<20), "heap-MiB")
				if i > 0 && cpu[0] > 0 {
					b.ReportMetric(cpu[1]/cpu[0], "cpu-ratio")
					b.ReportMetric(heap[1]/heap[0], "heap-ratio")
				}
			})
		}
	}
}

// costOf returns the time that the process uses from Start to the end of Stop, beside the
// work's own thread, and the heap that the profiler holds before the cut. User mode alone
// keeps the reading of the kernel's symbols, which is constant, from hiding the rest.
func costOf(b *testing.B, work func()) (cpu, heap float64) {
	before, began := leak.LiveHeap(), clock.ProcessCPU()
	run := e2e.Start(b, profiler.WithEvents("cpu/freq=4999/u"))
	others := clock.CPUTimeOf(work)
	run.Status()
	collecting := clock.ProcessCPU()
	heap = float64(leak.LiveHeap()) - float64(before)
	others += clock.ProcessCPU() - collecting
	must(b, run.Stop(b.Context()))
	return float64(clock.ProcessCPU() - began - others), heap
}

// mapCode maps one page of the program n times.
func mapCode(b *testing.B, n int) {
	file, err := os.Open("/proc/self/exe")
	must(b, err)
	defer file.Close()
	for range n {
		page, err := unix.Mmap(int(file.Fd()), 0, os.Getpagesize(), unix.PROT_READ|unix.PROT_EXEC, unix.MAP_PRIVATE)
		must(b, err)
		b.Cleanup(func() { must(b, unix.Munmap(page)) })
	}
}
