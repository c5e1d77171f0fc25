//go:build cgo && (amd64 || arm64)

package harm

import (
	"errors"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/selfperf/selfperf/internal/platform/clock"
	"github.com/selfperf/selfperf/internal/test/e2e"
	"github.com/selfperf/selfperf/internal/test/e2e/load"
	"github.com/selfperf/selfperf/internal/test/soak/hostile"
	"github.com/selfperf/selfperf/internal/test/testenv"
	"github.com/selfperf/selfperf/profiler"
)

func TestNoSleepInCIsInterrupted(t *testing.T) {
	const threads, sleeps = 16, 20_000
	asEachUser(t, nil, func(t *testing.T) {
		testenv.Measure(t, func(m *testenv.Measurement) {
			for _, opts := range [][]profiler.Option{nil, at(profiler.EngineAuto, 4999)} {
				result := e2e.Profile(t, func() {
					var group sync.WaitGroup
					for range threads {
						group.Go(func() {
							if err := hostile.Sleep(sleeps / threads); err != nil {
								t.Error(err)
							}
						})
					}
					group.Wait()
				}, opts...)
				// The bursts take over half a second, which is 50 samples at the default rate.
				if n := result.Events["cpu"].With("hostile_sleeper").Count(); n < 5 {
					m.Errorf("the sleepers were hardly sampled: %d times\n%v", n, result.Status)
				}
			}
		})
	})
}

func TestForkInALargeProcessEnds(t *testing.T) {
	// Pages that are only read cost fork their page tables, once one was written, and
	// take no memory.
	memory, err := unix.Mmap(-1, 0, 2<<30, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_NORESERVE)
	must(t, err)
	defer func() { must(t, unix.Munmap(memory)) }()
	_ = unix.Madvise(memory, unix.MADV_NOHUGEPAGE) // a kernel may have none
	memory[0] = 1
	for i := 1; i < len(memory); i += 4096 {
		memory[0] += memory[i]
	}
	cost := func(t *testing.T) time.Duration {
		var times []time.Duration
		for range 5 {
			times = append(times, clock.CPUTimeOf(func() { must(t, hostile.Fork(1)) }))
		}
		return slices.Min(times)
	}
	usual := cost(t)
	if usual < time.Millisecond {
		t.Fatalf("fork takes only %v, too few periods to show anything", usual)
	}
	on(t, func(t *testing.T, engine profiler.Engine) {
		var profiled time.Duration
		e2e.Profile(t, func() { profiled = cost(t) }, at(engine, 4999)...)
		// A fork that each sample restarted would never end. Samples add a tenth.
		if profiled > 10*usual {
			t.Errorf("fork takes %v of CPU time, and %v without the profiler", profiled, usual)
		}
	}, bpf, perf, timer, profiler.EngineRuntime)
}

func signalC(t *testing.T) {
	before := hostile.Caught(unix.SIGURG)
	must(t, unix.Kill(unix.Getpid(), unix.SIGURG))
	await(func() bool { return hostile.Caught(unix.SIGURG) > before })
}

func TestHandlerInCBeforeAndAfterStart(t *testing.T) {
	for _, engine := range []profiler.Engine{perf, timer} {
		t.Run(string(engine)+" before", func(t *testing.T) {
			if !alone(t) {
				return
			}
			must(t, hostile.Handle(unix.SIGURG, true))
			on(t, e2e.Measured(func(t *testing.T, m *testenv.Measurement, engine profiler.Engine) {
				var used time.Duration
				wantSampled(m, e2e.Profile(t, func() { signalC(t); used = compute("handled", brief) }, at(engine, 997)...), "handled", used)
				signalC(t)
			}), engine)
		})
	}
	on(t, e2e.Measured(func(t *testing.T, m *testenv.Measurement, engine profiler.Engine) {
		run := e2e.Start(t, at(engine, 997)...)
		compute("before", brief)
		must(t, hostile.Handle(unix.SIGURG, true))
		defer func() { must(t, hostile.Restore(unix.SIGURG)) }()
		run.Status()
		compute("after", brief)
		signalC(t)
		wantGaveUpSignals(m, run.Finish())

		// Its handler calls ours, so ours must not be put over it.
		if _, err := e2e.Try(t, at(engine, 997)...); err == nil || !strings.Contains(err.Error(), "SIGURG") {
			t.Errorf("a new Start says %v", err)
		}
		signalC(t)
	}), perf, timer)
}

//go:noinline
func repeatInC(t *testing.T, step func(seed uint64) error) {
	seed := uint64(1)
	load.For(brief, func() {
		seed *= 6364136223846793005
		must(t, step(seed))
	})
}

func TestSamplesInAThrowReachGo(t *testing.T) {
	dir := t.TempDir()
	err := hostile.Throwing.Build(t.Context(), dir)
	if errors.Is(err, exec.ErrNotFound) {
		testenv.Lacks(t, "%v", err)
	}
	must(t, err)
	throw := func(seed uint64) error { return hostile.Load(seed, hostile.Throwing.Path(dir), true) }
	must(t, throw(1))
	on(t, e2e.Measured(func(t *testing.T, m *testenv.Measurement, engine profiler.Engine) {
		cpu := e2e.Profile(t, func() { e2e.Tag("throw", func() { repeatInC(t, throw) }) }, at(engine, 4999)...).Events["cpu"]
		cpu.Tagged("throw").With("@libgcc_s").Most(m, "samples in the unwinder", 5, 1, func(s e2e.Sample) bool { return s.Has("harm.repeatInC") })
	}), bpf, perf, timer)
}

func TestJunkInventsNoFrame(t *testing.T) {
	on(t, e2e.Measured(func(t *testing.T, m *testenv.Measurement, engine profiler.Engine) {
		for _, mode := range []string{"dwarf", "fp"} {
			cpu := e2e.Profile(t, func() { e2e.Tag("junk", func() { repeatInC(t, hostile.Junk) }) },
				profiler.WithEngine(engine), profiler.WithEvents("cpu/freq=4999,call-graph="+mode+"/")).Events["cpu"]
			// The record that points at itself returns into hostile_longjmp, which never runs.
			cpu.Tagged("junk").Most(m, mode, 10, 1, func(s e2e.Sample) bool {
				return len(s.Frames) < 200 && (mode == "fp" || !s.Has("hostile_longjmp")) && !s.Has("hostile_longjmp", "hostile_longjmp")
			})
			cpu.Tagged("junk").With("hostile_mix").Most(m, mode+" reaches Go", 3, 1, func(s e2e.Sample) bool { return s.Has("harm.repeatInC") })
		}
	}), bpf, perf, timer)
}
