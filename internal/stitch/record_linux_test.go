//go:build cgo && (amd64 || arm64)

package stitch_test

import (
	"debug/elf"
	"log"
	"os"
	"runtime"
	"testing"
	"time"

	"github.com/selfperf/selfperf/internal/code/mapping"
	"github.com/selfperf/selfperf/internal/engine"
	"github.com/selfperf/selfperf/internal/engine/sampler"
	"github.com/selfperf/selfperf/internal/event"
	"github.com/selfperf/selfperf/internal/goruntime"
	"github.com/selfperf/selfperf/internal/platform/host"
	"github.com/selfperf/selfperf/internal/platform/memory"
	"github.com/selfperf/selfperf/internal/platform/poller"
	"github.com/selfperf/selfperf/internal/sample"
	"github.com/selfperf/selfperf/internal/stitch"
	"github.com/selfperf/selfperf/internal/test/e2e/load"
	"github.com/selfperf/selfperf/internal/test/e2e/stacks/cload"
	"github.com/selfperf/selfperf/internal/test/e2e/stacks/goload"
)

// TestMain prints a recording instead of testing, if asked to.
func TestMain(m *testing.M) {
	if os.Getenv("SELFPERF_TEST_RECORD") != "" {
		record()
		return
	}
	m.Run()
}

func check[T any](v T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return v
}

type recordedLoad struct {
	name, engine, event string
	step                func()
}

func recordedLoads() []recordedLoad {
	const cpu, fp, faults = "cpu/freq=1999/", "cpu/freq=1999,call-graph=fp/", "page-faults/period=7/"
	w := goload.NewWitness()
	in := func(step func(*goload.Witness)) func() { return func() { step(w) } }
	nested := func() { cload.Nested(cload.PointsAtItself) }
	loads := []recordedLoad{
		{"prologues", engine.Perf, cpu, in(goload.Prologues)},
		{"crypto", engine.BPF, cpu, in(goload.Hash)},
		{"systemstack", engine.Perf, cpu, in(goload.Callers)},
		{"growth", engine.BPF, cpu, in(goload.Grow)},
		{"switches", engine.Perf, cpu, in(goload.Switch)},
		{"fault", engine.BPF, cpu, in(goload.Fault)},
		{"C", engine.BPF, cpu, cload.Plain},
		{"calls of C", engine.Perf, cpu, cload.Calls},
		{"callbacks", engine.Perf, cpu, cload.Callbacks},
		{"callbacks, by BPF", engine.BPF, cpu, cload.Callbacks},
		{"junk", engine.BPF, cpu, nested},
		{"junk, fp", engine.Perf, fp, nested},
		{"large C frames", engine.Perf, cpu, cload.Large},
		{"allocation, no probe", engine.Perf, faults, in(goload.Allocate)},
		{"C, no probe", engine.Perf, faults, func() { cload.Touch(nil) }},
	}
	if runtime.GOARCH == "arm64" { // that of amd64 would need the kernel's table
		loads = append(loads, recordedLoad{"clock", engine.BPF, cpu, in(goload.Clock)}, recordedLoad{"getrandom", engine.Perf, cpu, in(goload.Random)})
	}
	return loads
}

// sink hands on the raw samples.
type sink func(*sample.Raw)

func (s sink) Raw(raw *sample.Raw) { s(raw) }
func (sink) Stack(*sample.Stack)   {}
func (sink) Lost(_, _ int64)       {}

func record() {
	maps := mapping.New(mapping.Options{Memory: check(memory.Open(true))})
	env := check(sampler.NewEnv(check(poller.New()), maps, check(goruntime.Load()), nil, host.Settings()))
	recorder := stitch.NewRecorder(maps, check(check(elf.Open("/proc/self/exe")).Symbols()))
	for _, l := range recordedLoads() {
		ev := check(event.Parse(l.event))[0]
		stream := check(env.Open(sampler.Config{
			Event: ev, Engine: l.engine, Rights: host.Check(),
			Sink: sink(func(raw *sample.Raw) { recorder.Offer(l.name, ev.CallGraph, raw) }),
		}))
		for range 8 {
			load.For(50*time.Millisecond, l.step)
			env.Poll()
			stream.Poll()
		}
		stream.Close()
	}
	if err := recorder.Print(os.Stdout); err != nil {
		log.Fatal(err)
	}
}
