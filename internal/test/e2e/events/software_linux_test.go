//go:build amd64 || arm64

package events

import (
	"fmt"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/selfperf/selfperf/internal/platform/host"
	"github.com/selfperf/selfperf/internal/test/e2e"
	"github.com/selfperf/selfperf/internal/test/e2e/events/cload"
	"github.com/selfperf/selfperf/internal/test/e2e/load"
	"github.com/selfperf/selfperf/internal/test/testenv"
	"github.com/selfperf/selfperf/profiler"
)

func TestPageFaults(t *testing.T)      { on(t, e2e.Measured(testPageFaults), bpf, perf) }
func TestContextSwitches(t *testing.T) { inKernel(t, e2e.Measured(testContextSwitches)) }
func TestMigrations(t *testing.T)      { inKernel(t, e2e.Measured(testMigrations)) }

func TestAsNobody(t *testing.T) {
	if !(testenv.Limits{Nobody: true}).Inside(t) {
		return
	}
	r := host.Check()
	if r.Perf != nil {
		refused(t, sampling(profiler.EngineAuto, "page-faults"), "page-faults", "perf_event_paranoid")
		return
	}
	on(t, e2e.Measured(testPageFaults), perf)
	if r.Kernel == nil {
		on(t, e2e.Measured(testContextSwitches), perf)
		return
	}
	// These would open, and stay empty.
	for _, event := range []string{"context-switches", "cpu-migrations", "off-cpu"} {
		refused(t, sampling(profiler.EngineAuto, event), event, "CAP_PERFMON")
	}
}

func TestAsNobodyWithCapabilities(t *testing.T) {
	if (testenv.Limits{Nobody: true, Caps: []uintptr{unix.CAP_PERFMON, unix.CAP_BPF}}).Inside(t) {
		t.Run("faults", TestPageFaults)
		t.Run("switches", TestContextSwitches)
	}
}

// touch faults pages in by the twenty, which the smallest ring holds. Status empties it, so
// nothing depends on when the reader gets to run.
func touch(run *e2e.Run, p *load.Pages, n int) {
	for range n / 20 {
		run.Status()
		p.Touch(20)
	}
}

//go:noinline
func touchMany(run *e2e.Run, p *load.Pages) { touch(run, p, 1500) }

//go:noinline
func touchFew(run *e2e.Run, p *load.Pages) { touch(run, p, 500) }

// testPageFaults allows a few faults that the kernel repeats or adds while it moves pages,
// and a few stacks that cannot be read then. Any twenty faults in a row have two samples at
// a period of 10, but a fault of the runtime's among them, as for a preemption, can take one.
func testPageFaults(t *testing.T, m *testenv.Measurement, engine profiler.Engine) {
	for period, mode := range map[int]string{1: "fp", 10: "auto"} {
		pages := load.MapPages(t, 2000)
		run := e2e.Start(t, sampling(engine, fmt.Sprintf("faults/period=%d,call-graph=%s/", period, mode))...)
		e2e.Tag("many", func() { touchMany(run, pages) })
		e2e.Tag("few", func() { touchFew(run, pages) })

		all := run.Finish().Events["page-faults"]
		whole := all.Where(func(s e2e.Sample) bool { return s.Whole() && s.Frames[0].Is("load.(*Pages).Touch") })
		many := tagged(m, engine, whole.With("events.touchMany", "testing.tRunner"), "many")
		few := tagged(m, engine, whole.With("events.touchFew", "testing.tRunner"), "few")
		if all.Value() < int64(2000-6*(period-1)) {
			t.Errorf("faults were lost:\n%s", all)
		}
		e2e.Between(m, "all faults", all.With("load.(*Pages).Touch"), 2000-6*(period-1), 2000+10*period, all)
		e2e.Between(m, "faults of touchMany", many, 1500-6*period, 1500+10*period, all)
		e2e.Between(m, "faults of touchFew", few, 500-6*period, 500+10*period, all)
		if many.Value() != many.Count()*int64(period) {
			t.Errorf("%d samples stand for %d faults at a period of %d", many.Count(), many.Value(), period)
		}
	}
}

func threadSwitches() int64 {
	var usage unix.Rusage
	_ = unix.Getrusage(unix.RUSAGE_THREAD, &usage)
	return usage.Nvcsw + usage.Nivcsw
}

// testContextSwitches sleeps 100 times. A sleep is no switch only if the machine itself
// stood still for its length, and the thread's own count bounds the others.
func testContextSwitches(t *testing.T, m *testenv.Measurement, engine profiler.Engine) {
	var most int64
	result := e2e.Profile(t, func() {
		before := threadSwitches()
		e2e.Tag("naps", func() {
			for range 100 {
				nap(2 * time.Millisecond)
			}
		})
		most = threadSwitches() - before
	}, sampling(engine, "cs/period=1/")...)

	all := result.Events["context-switches"]
	naps := tagged(m, engine, all.With("@[kernel.kallsyms]", "unix.Nanosleep", "events.nap", "testing.tRunner"), "naps")
	e2e.Between(m, "switches in nap", naps, min(90, most/2), most, all)
	if hasKernelNames() {
		e2e.Between(m, "switches in do_nanosleep", naps.With("schedule", "do_nanosleep"), min(90, most/2), most, all)
	}
}

//go:noinline
func moveTo(t *testing.T, cpus ...int) {
	var set unix.CPUSet
	for _, cpu := range cpus {
		set.Set(cpu)
	}
	if err := unix.SchedSetaffinity(0, &set); err != nil {
		t.Error(err)
	}
}

// allowedCPUs returns where the thread may run.
func allowedCPUs(t *testing.T) (cpus []int) {
	var allowed unix.CPUSet
	if err := unix.SchedGetaffinity(0, &allowed); err != nil {
		t.Fatal(err)
	}
	for cpu := 0; len(cpus) < allowed.Count(); cpu++ {
		if allowed.IsSet(cpu) {
			cpus = append(cpus, cpu)
		}
	}
	return cpus
}

func testMigrations(t *testing.T, m *testenv.Measurement, engine profiler.Engine) {
	cpus := allowedCPUs(t)
	if len(cpus) < 2 {
		testenv.LacksHardware(t, "a second processor")
	}
	defer moveTo(t, cpus...)
	moveTo(t, cpus[1])
	result := e2e.Profile(t, func() {
		e2e.Tag("moves", func() {
			for i := range 20 {
				moveTo(t, cpus[i%2])
			}
		})
	}, sampling(engine, "migrations")...)

	all := result.Events["cpu-migrations"]
	if all.Value() < 20 {
		t.Errorf("migrations were lost:\n%s", all)
	}
	e2e.Between(m, "migrations", tagged(m, engine, all.With("unix.SchedSetaffinity", "events.moveTo"), "moves"), 20, 20, all)
}

// Two clocks and the faults sample one thread at once, each in its own way. The C code
// has no frame pointers, so only the tables lead through it.
func TestEventsKeepTheirOwnModes(t *testing.T) {
	cload.Need(t)
	on(t, e2e.Measured(func(t *testing.T, m *testenv.Measurement, engine profiler.Engine) {
		pages := load.MapPages(t, 1500)
		run := e2e.Start(t, sampling(engine,
			"cpu/freq=499,call-graph=dwarf/, Task-Clock/freq=499,call-graph=FP/, faults/period=1,call-graph=fp,max-stack=2/")...)
		e2e.Tag("both", func() {
			load.For(300*time.Millisecond, cload.Chain)
			touchMany(run, pages)
		})
		result := run.Finish()

		result.Events["cpu"].With("ev_inner").Most(m, "dwarf", 50, 0.95, func(s e2e.Sample) bool {
			return s.Has("ev_inner", "ev_middle", "ev_outer", "cload.Chain", "load.For") && s.Tags[e2e.TagKey] == "both"
		})
		result.Events["task-clock"].With("ev_inner").Most(m, "fp", 50, 0.95, func(s e2e.Sample) bool {
			return !s.Has("ev_middle", "ev_outer") && s.Has("cload.Chain", "load.For") && s.Tags[e2e.TagKey] == "both"
		})
		result.Events["page-faults"].With("load.(*Pages).Touch").Most(m, "max-stack", 1500, 0.99, func(s e2e.Sample) bool {
			return s.Has("events.touch", "[truncated]") && !s.Has("e2e.Tag")
		})
		for i, want := range []profiler.CallGraph{profiler.CallGraphDWARF, profiler.CallGraphFP, profiler.CallGraphFP} {
			if got := result.Status.Events[i]; got.CallGraph != want {
				t.Errorf("Status has %s for %s, want %s", got.CallGraph, got.Name, want)
			}
		}
	}), bpf, perf)
}
