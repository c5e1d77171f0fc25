//go:build amd64 || arm64

package events

import (
	"errors"
	"runtime"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/selfperf/selfperf/internal/platform/host"
	"github.com/selfperf/selfperf/internal/test/e2e"
	"github.com/selfperf/selfperf/internal/test/testenv"
	"github.com/selfperf/selfperf/profiler"
)

const (
	bpf   = profiler.EngineBPF
	perf  = profiler.EnginePerf
	timer = profiler.EngineTimer
)

type engineTest func(*testing.T, profiler.Engine)

// on is [e2e.OnEngines] for a test that keeps one thread, which thus exists at Start and does
// all the work.
func on(t *testing.T, test engineTest, engines ...profiler.Engine) {
	t.Helper()
	e2e.OnEngines(t, func(t *testing.T, engine profiler.Engine) {
		runtime.LockOSThread()
		t.Cleanup(runtime.UnlockOSThread)
		test(t, engine)
	}, engines...)
}

// inKernel is [on] for events that need the right to sample the kernel.
func inKernel(t *testing.T, test engineTest) {
	t.Helper()
	if err := host.Check().Kernel; err != nil {
		testenv.Lacks(t, "the right to sample the kernel: %v", err)
	}
	on(t, test, bpf, perf)
}

func sampling(engine profiler.Engine, events ...string) []profiler.Option {
	return []profiler.Option{profiler.WithEngine(engine), profiler.WithEvents(events...)}
}

// tagged returns those with a tag, of samples that were taken under it. Only the bpf engine
// can tag all events: on another it returns all, and checks that none has a tag.
func tagged(m *testenv.Measurement, engine profiler.Engine, samples e2e.Samples, tag string) e2e.Samples {
	if engine == bpf {
		return samples.Under(m, tag)
	}
	if samples.Tagged("").Count() != samples.Count() {
		m.Test.Errorf("the %s engine has tags that it cannot know:\n%s", engine, samples)
	}
	return samples
}

// refused fails the test unless Start fails with an error that has these words.
func refused(t *testing.T, opts []profiler.Option, words ...string) {
	t.Helper()
	_, err := e2e.Try(t, opts...)
	for _, word := range words {
		if err == nil || !strings.Contains(err.Error(), word) {
			t.Errorf("got %v, want an error with %q", err, word)
		}
	}
}

// hasKernelNames reports whether a test can ask for kernel frames by name.
func hasKernelNames() bool { return host.Check().KernelSymbols() == nil }

// nap sleeps in the kernel for at least d.
//
//go:noinline
func nap(d time.Duration) {
	left := unix.NsecToTimespec(int64(d))
	for err := error(unix.EINTR); errors.Is(err, unix.EINTR); {
		err = unix.Nanosleep(&left, &left)
	}
}
