//go:build amd64 || arm64

package engines

import (
	"bytes"
	"context"
	"io"
	"net/http/httptest"
	httppprof "net/http/pprof"
	"runtime/pprof"
	"runtime/trace"
	"strings"
	"testing"
	"time"

	"github.com/selfperf/selfperf/internal/platform/clock"
	"github.com/selfperf/selfperf/internal/test/e2e"
	"github.com/selfperf/selfperf/internal/test/e2e/load"
	"github.com/selfperf/selfperf/internal/test/testenv"
	"github.com/selfperf/selfperf/profiler"
)

func containsFold(text, part string) bool {
	return strings.Contains(strings.ToLower(text), strings.ToLower(part))
}

// computeFor returns how long it computed on its thread.
func computeFor(d time.Duration) time.Duration {
	return clock.CPUTimeOf(func() { e2e.Tag("compute", func() { load.For(d, load.Compute) }) })
}

// ourMargin is for a stretch of 600 ms, which a period and a tick put off by up to 2.3%,
// and a crowded machine, whose ticks seldom find the thread, by as much again.
const ourMargin = 0.08

func computed(samples e2e.Samples) int64 { return samples.Tagged("compute").With("load.For").Value() }

func testBesideOthers(t *testing.T, m *testenv.Measurement, engine profiler.Engine) {
	if engine == profiler.EngineRuntime {
		testRuntimeSaysItCannotShare(t)
		return
	}
	// The runtime's profiler starts before ours and then again after it, the second time
	// through net/http/pprof and with the execution tracer.
	var first bytes.Buffer
	if err := pprof.StartCPUProfile(&first); err != nil {
		t.Fatal(err)
	}
	defer pprof.StopCPUProfile()
	run := e2e.Start(t, at(engine, 997)...)
	used := computeFor(600 * time.Millisecond)
	pprof.StopCPUProfile()
	_, theirs := e2e.Parse(t, first.Bytes())
	e2e.PeerNear(m, "runtime/pprof, started first", computed(theirs), used, slack(runtimeMargin))

	var traced bytes.Buffer
	if err := trace.Start(&traced); err != nil {
		t.Fatal(err)
	}
	second, usedSecond := whileServingProfile(t, func() time.Duration { return computeFor(600 * time.Millisecond) })
	trace.Stop()
	e2e.PeerNear(m, "net/http/pprof, started second", computed(second), usedSecond, slack(runtimeMargin))
	if !bytes.Contains(traced.Bytes(), []byte("load.Compute")) {
		t.Error("the execution trace lacks the load")
	}
	e2e.Near(m, "selfperf", computed(run.Finish().Events["cpu"]), used+usedSecond, slack(ourMargin))
}

// whileServingProfile runs f during a request to net/http/pprof.
func whileServingProfile(t *testing.T, f func() time.Duration) (e2e.Samples, time.Duration) {
	t.Helper()
	ctx := &watchedContext{Context: t.Context(), waiting: make(chan struct{}), done: make(chan struct{})}
	response, served := httptest.NewRecorder(), make(chan struct{})
	go func() {
		defer close(served)
		httppprof.Profile(response, httptest.NewRequestWithContext(ctx, "GET", "/debug/pprof/profile?seconds=600", nil))
	}()
	select {
	case <-ctx.waiting:
	case <-served:
		t.Fatalf("net/http/pprof says %s", response.Body)
	}
	used := f()
	close(ctx.done)
	<-served
	_, samples := e2e.Parse(t, response.Body.Bytes())
	return samples, used
}

// watchedContext tells when the handler, whose profile is then running, waits for it.
type watchedContext struct {
	context.Context
	waiting, done chan struct{}
}

func (c *watchedContext) Done() <-chan struct{} {
	close(c.waiting)
	return c.done
}

func testRuntimeSaysItCannotShare(t *testing.T) {
	run := e2e.Start(t, profiler.WithEngine(profiler.EngineRuntime))
	if status := run.Finish().Status.String(); !strings.Contains(status, "StartCPUProfile") {
		t.Errorf("Status does not warn of it:\n%s", status)
	}
	if err := pprof.StartCPUProfile(io.Discard); err != nil {
		t.Fatal(err)
	}
	defer pprof.StopCPUProfile()
	if _, err := e2e.Try(t, profiler.WithEngine(profiler.EngineRuntime)); err == nil || !containsFold(err.Error(), "in use") {
		t.Errorf("Start beside runtime/pprof says %v", err)
	}
}
