//go:build linux

package unwind

import (
	"bytes"
	"fmt"
	"os/exec"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/selfperf/selfperf/internal/test/testenv"
)

// cpuPerOp runs the benchmark's loop, and returns the nanoseconds of CPU time that
// one call of op took. On a busy machine that varies far less than ns/op.
func cpuPerOp(b *testing.B, op func()) float64 {
	now := func() int64 {
		var t unix.Timespec
		if err := unix.ClockGettime(unix.CLOCK_PROCESS_CPUTIME_ID, &t); err != nil {
			b.Fatal(err)
		}
		return t.Nano()
	}
	b.ReportAllocs()
	start := now()
	for b.Loop() {
		op()
	}
	return float64(now()-start) / float64(b.N)
}

// BenchmarkWarmWalk walks a stack that libunwind has just walked too.
func BenchmarkWarmWalk(b *testing.B) {
	if exec.CommandContext(b.Context(), testenv.Tool(b, "gcc"), "-E", "-include", "libunwind.h", "-xc", "/dev/null").Run() != nil {
		testenv.Lacks(b, "libunwind-dev is not installed")
	}
	program, rec, printed := buildAndRecord(b, "gcc", "-O2", "../testdata/c/libunwind.c", "-lunwind")
	var unwStep, unwBacktrace float64
	if _, err := fmt.Sscan(printed, &unwStep, &unwBacktrace); err != nil {
		b.Fatal(err)
	}
	c, s := NewCache(4<<20), rec.samples[0]
	rec.openLibraries(b, c)
	rec.modules[0].table = NewTable(c, openFile(b, program))
	find := rec.find
	addrs, res := Walk(nil, s.regs, s.stack, find)
	if res != Root || len(addrs) != len(s.backtrace) {
		b.Fatalf("%d of %d frames, then %v", len(addrs), len(s.backtrace), res)
	}
	perFrame := cpuPerOp(b, func() { addrs, _ = Walk(addrs[:0], s.regs, s.stack, find) }) / float64(len(addrs))
	b.ReportMetric(float64(len(addrs)), "frames")
	b.ReportMetric(perFrame, "cpu-ns/frame")
	b.ReportMetric(perFrame/unwStep, "x-unw_step")
	b.ReportMetric(perFrame/unwBacktrace, "x-unw_backtrace")
}

// BenchmarkColdStep steps from addresses whose rules are not remembered, in blocks
// of the file that are.
func BenchmarkColdStep(b *testing.B) {
	file, rec := replay(b, AMD64)
	table, bias := NewTable(NewCache(4<<20), bytes.NewReader(file)), rec.modules[0].bias
	var own []Regs
	for _, s := range rec.samples {
		if regs := s.regs; table.Step(&regs, bias, s.stack) == Stepped {
			own = append(own, s.regs)
		}
	}
	i := 0
	b.ReportMetric(cpuPerOp(b, func() {
		table.makePlan(&own[i%len(own)], bias)
		i++
	}), "cpu-ns/frame")
}
