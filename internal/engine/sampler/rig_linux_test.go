//go:build amd64 || arm64

package sampler

import (
	"context"
	"runtime"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/selfperf/selfperf/internal/code/mapping"
	"github.com/selfperf/selfperf/internal/engine"
	"github.com/selfperf/selfperf/internal/event"
	"github.com/selfperf/selfperf/internal/goruntime"
	"github.com/selfperf/selfperf/internal/platform/host"
	"github.com/selfperf/selfperf/internal/platform/poller"
	"github.com/selfperf/selfperf/internal/sample"
	"github.com/selfperf/selfperf/internal/test/testenv"
)

// rig is a stream on the real kernel that only its test reads. The test keeps one thread.
type rig struct {
	engine.Stream
	*source
	read  func()
	tid   int32
	apart time.Duration // the CPU time between two samples of a clock
}

func openRig(tb testing.TB, engineName, spec string, sink engine.Sink, recorderBytes int) rig {
	tb.Helper()
	runtime.LockOSThread()
	tb.Cleanup(runtime.UnlockOSThread)
	must := func(err error) {
		tb.Helper()
		if err != nil {
			tb.Fatal(err)
		}
	}
	rights := host.Check()
	if engineName != engine.Timer && rights.Perf != nil {
		testenv.Lacks(tb, "perf events: %v", rights.Perf)
	}
	if engineName == engine.BPF && !rights.Caps.BPF() {
		testenv.Lacks(tb, "CAP_BPF and CAP_PERFMON")
	}
	events, err := event.Parse(spec)
	must(err)
	layout, err := goruntime.Load()
	must(err)
	p, err := poller.New()
	must(err)
	tb.Cleanup(p.Close)
	maps := mapping.New(mapping.Options{})
	tb.Cleanup(maps.Close)
	env, err := NewEnv(p, maps, layout, nil, rights)
	must(err)
	tb.Cleanup(func() { env.Close(context.Background()) })
	s, err := env.Open(Config{Event: events[0], Engine: engineName, Rights: rights, Sink: sink, RecorderBytes: recorderBytes})
	must(err)
	tb.Cleanup(s.Close)
	r := rig{Stream: s, tid: int32(unix.Gettid()), apart: time.Duration(float64(time.Second) / max(1, s.Info().Rate))}
	switch s := s.(type) {
	case *cpuStream:
		r.source, r.read = &s.source, s.read
	case *countedStream:
		r.source, r.read = &s.source, s.read
	case *recorder:
		r.source = &s.source
	}
	return r
}

func (r rig) thread() *thread { return r.threads[r.tid] }

// tally is a sink that adds up, and shows each sample to a function.
type tally struct {
	see                            func(*sample.Raw)
	samples, lost                  int64
	value, lostValue, unknownValue int64
}

func (s *tally) Raw(raw *sample.Raw) {
	s.samples, s.value = s.samples+raw.Count, s.value+raw.Value
	if s.see != nil {
		s.see(raw)
	}
}

func (s *tally) Stack(stack *sample.Stack) { s.unknownValue += stack.Value }
func (s *tally) Lost(count, value int64)   { s.lost, s.lostValue = s.lost+count, s.lostValue+value }
func (s *tally) total() int64              { return s.value + s.lostValue + s.unknownValue }
