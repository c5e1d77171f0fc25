package profiler_test

import (
	"context"
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/selfperf/selfperf/internal/test/e2e"
	"github.com/selfperf/selfperf/internal/test/e2e/load"
	"github.com/selfperf/selfperf/profiler"
)

// compute uses so much CPU time under a tag that every engine samples it.
func compute(tag string) { e2e.Tag(tag, func() { load.For(100*time.Millisecond, load.Compute) }) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestFlushPauseAndResume(t *testing.T) {
	for _, engine := range []profiler.Engine{profiler.EngineAuto, profiler.EngineRuntime} {
		run := e2e.Start(t, profiler.WithEngine(engine), profiler.WithEvents("cpu", "wall", "goroutine"), e2e.Unbudgeted())
		compute("before")
		must(t, run.Flush(t.Context()))
		if e2e.ReadDir(t, run.Dir())["cpu"].Tagged("before").Count() == 0 {
			t.Errorf("%s: Flush has not written the samples", engine)
		}
		must(t, errors.Join(run.Pause(), run.Pause()))
		compute("paused")
		slowRequest(t.Context())
		if s := run.Status(); !s.Paused || !s.Running || len(s.Events) != 3 || len(s.Helpers) > 0 || len(run.SlowRequests()) > 0 {
			t.Errorf("%s: while paused: %v", engine, s)
		}
		must(t, errors.Join(run.Flush(t.Context()), run.Resume(), run.Resume()))
		compute("after")
		must(t, run.Pause())
		result := run.Finish()
		cpu := result.Events["cpu"]
		if cpu.Tagged("paused").Count() != 0 || cpu.Tagged("after").Count() == 0 || result.Status.Events[0].Samples != cpu.Count() {
			t.Errorf("%s: %v\n%v", engine, result.Status, cpu)
		}
		// The pause took 100 ms of CPU time, which no profile may hold, not even as [unsampled].
		if got := time.Duration(cpu.Value()); got > result.CPU-50*time.Millisecond {
			t.Errorf("%s: the profiles hold %v of %v", engine, got, result.CPU)
		}
		if !errors.Is(run.Resume(), profiler.ErrNotRunning) {
			t.Errorf("%s: after Stop, Resume says %v", engine, run.Resume())
		}
	}
}

func TestSetEvents(t *testing.T) {
	run := e2e.Start(t, profiler.WithEvents("none"), e2e.Unbudgeted())
	compute("none")
	must(t, run.SetEvents("cpu"))
	compute("first")
	must(t, run.SetEvents("goroutine", "cpu"))
	for _, bad := range []string{"cpu,heep", "heap,nosuchpmu/event=1/"} {
		if err := run.SetEvents(bad); err == nil || !slices.Equal(eventNames(run.Status()), []string{"goroutine", "cpu"}) {
			t.Errorf("for %s it says %v, and leaves %v", bad, err, run.Status())
		}
	}
	compute("second")
	must(t, errors.Join(run.Pause(), run.SetEvents("cpu/freq=199/")))
	compute("paused")
	must(t, run.Resume())
	compute("third")
	must(t, run.SetEvents("heap"))
	compute("last")
	result := run.Finish()
	for tag, sampled := range map[string]bool{"none": false, "first": true, "second": true, "paused": false, "third": true, "last": false} {
		if got := result.Events["cpu"].Tagged(tag).Count(); got > 0 != sampled {
			t.Errorf("%s has %d samples", tag, got)
		}
	}
	if len(result.Events["goroutine"]) == 0 || !slices.Equal(eventNames(result.Status), []string{"heap"}) {
		t.Errorf("in the end: %v", result.Status)
	}
}

func TestEveryCallWorksInASynctestBubble(t *testing.T) {
	calls := func(t *testing.T, p *profiler.Profiler) {
		profiler.DoRequest(t.Context(), profiler.Request{ID: "a", SlowThreshold: 1}, func(context.Context) { time.Sleep(time.Hour) })
		p.Status()
		p.SlowRequests()
		_, err := p.Profile(t.Context(), 10*time.Millisecond, "cpu", "wall", "heap")
		must(t, errors.Join(err, p.Flush(t.Context()), p.Pause(), p.Resume(), p.SetEvents("cpu", "wall")))
		if _, err := p.Snapshot(t.Context()); !errors.Is(err, profiler.ErrNoRecorder) {
			t.Errorf("Snapshot says %v", err)
		}
	}
	run := e2e.Start(t)
	synctest.Test(t, func(t *testing.T) { calls(t, run.Profiler) })
	synctest.Test(t, func(t *testing.T) { must(t, run.Stop(t.Context())) })

	synctest.Test(t, func(t *testing.T) {
		run = &e2e.Run{}
		var err error
		run.Profiler, err = profiler.Start(profiler.WithoutOTLP())
		must(t, err)
		calls(t, run.Profiler)
	})
	must(t, errors.Join(run.Flush(t.Context()), run.Stop(t.Context())))
}
