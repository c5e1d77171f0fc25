//go:build amd64 || arm64

package events

import (
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/selfperf/selfperf/internal/platform/host"
	"github.com/selfperf/selfperf/internal/test/e2e"
	"github.com/selfperf/selfperf/internal/test/testenv"
	"github.com/selfperf/selfperf/profiler"
)

// withTracefs runs a test where it can read tracefs: here, or else in a child that has
// mounted it for itself.
func withTracefs(t *testing.T, test engineTest) {
	t.Helper()
	if host.Check().Tracefs() == nil || (testenv.Limits{Tracefs: true}).Inside(t) {
		inKernel(t, test)
	}
}

// rare is a call that nothing else makes. A kernel that preempts the program on a system call
// skips it on that processor meanwhile, so any other caller could cost a test hits or tags.
const rare = "syscalls:sys_enter_readahead"

// noFile is a descriptor that is never open. The calls fail, past their tracepoint.
const noFile = 1 << 30

//go:noinline
func hit(count, times int) {
	for range times {
		_, _, _ = unix.Syscall(unix.SYS_READAHEAD, noFile, 0, uintptr(count))
	}
}

//go:noinline
func hitMany() { hit(1, 375) }

//go:noinline
func hitFew() { hit(1, 125) }

// exactly wants a count. Too many have another's stack or tag, and fail the test at once.
func exactly(m *testenv.Measurement, what string, samples e2e.Samples, want int64, all e2e.Samples) {
	e2e.Between(m, what, samples, want, want, all)
}

// Four threads make 8,000 hits, in bursts of 500. The buffers hold them all, so the count
// does not depend on when the reader gets to run. Under bpf the bursts take turns, for the reason
// given at rare. The total is exact in every run; a stack is unreadable while the kernel
// moves its page.
func TestTracepointCountsExactly(t *testing.T) {
	withTracefs(t, e2e.Measured(func(t *testing.T, m *testenv.Measurement, engine profiler.Engine) {
		const threads, bursts = 4, 4
		begin := make(chan struct{})
		var ready, done sync.WaitGroup
		turns := make(chan struct{}, map[profiler.Engine]int{bpf: 1, perf: threads}[engine])
		ready.Add(threads)
		for i := range threads {
			done.Go(func() {
				runtime.LockOSThread()
				defer runtime.UnlockOSThread()
				ready.Done()
				<-begin
				for range bursts {
					turns <- struct{}{}
					e2e.Tag(fmt.Sprint("many", i), hitMany)
					e2e.Tag(fmt.Sprint("few", i), hitFew)
					<-turns
					time.Sleep(5 * time.Millisecond)
				}
			})
		}
		ready.Wait()
		result := e2e.Profile(t, func() {
			close(begin)
			done.Wait()
		}, sampling(engine, rare+"/period=1/")...)

		all := result.Events[rare]
		ours := all.With("syscall.Syscall", "events.hit").Where(e2e.Sample.Whole)
		e2e.Between(t, "all hits", all, 8000, 8000, all)
		exactly(m, "hits of hitMany", ours.With("events.hitMany"), 6000, all)
		exactly(m, "hits of hitFew", ours.With("events.hitFew"), 2000, all)
		for i := 0; i < threads && engine == bpf; i++ {
			many, few := all.Tagged(fmt.Sprint("many", i)), all.Tagged(fmt.Sprint("few", i))
			exactly(m, "hits of one tag", many, 1500, all)
			exactly(m, "hits of one tag", few, 500, all)
			e2e.Between(t, "hits with the other caller's tag", slices.Concat(many.With("events.hitFew"), few.With("events.hitMany")), 0, 0, all)
		}
	}))
}

// The same call is made from the same place under each tag, so a tag that outlived its
// hit would show.
func TestTracepointFilter(t *testing.T) {
	withTracefs(t, e2e.Measured(func(t *testing.T, m *testenv.Measurement, engine profiler.Engine) {
		typed := profiler.Event{Name: rare, Period: 1, Filter: fmt.Sprintf("fd == %d && count > 4", noFile)}
		result := e2e.Profile(t, func() {
			for i := range 600 {
				count := []int{1, 7, 9}[i%3]
				e2e.Tag(fmt.Sprint(count), func() { hit(count, 1) })
			}
		}, sampling(engine, typed.String())...)

		all := result.Events[rare]
		e2e.Between(t, "all hits", all, 400, 400, all)
		exactly(m, "hits with their stack", all.With("events.hit", "testing.tRunner"), 400, all)
		if engine == bpf {
			exactly(m, "hits of 1 byte", all.Tagged("1"), 0, all)
			exactly(m, "hits of 7 bytes", all.Tagged("7"), 200, all)
			exactly(m, "hits of 9 bytes", all.Tagged("9"), 200, all)
		}
		refused(t, sampling(engine, rare+"/filter=nonsense > 1/"), "filter", "nonsense")
	}))
}

// The bpf engine counts on each processor, so each may keep a part of a period.
func TestTracepointPeriod(t *testing.T) {
	withTracefs(t, e2e.Measured(func(t *testing.T, m *testenv.Measurement, engine profiler.Engine) {
		all := e2e.Profile(t, func() { hit(1, 1000) }, sampling(engine, rare+"/period=10/")...).Events[rare]
		slack := 10 * (runtime.NumCPU() + 2)
		e2e.Between(m, "hits", all.With("events.hit"), 1000-slack, 1000+slack, all)
	}))
}

//go:noinline
func write(times int) {
	for range times {
		_, _ = unix.Write(noFile, nil)
	}
}

// The runtime and other processes write too. Under bpf that can cost hits, which are then lost.
func TestTracepointOfABusyCall(t *testing.T) {
	withTracefs(t, e2e.Measured(func(t *testing.T, m *testenv.Measurement, engine profiler.Engine) {
		const event, times = "syscalls:sys_enter_write", 500
		all := e2e.Profile(t, func() { e2e.Tag("writes", func() { write(times) }) }, sampling(engine, event)...).Events[event]

		ours := tagged(m, engine, all.With("syscall.Syscall", "events.write", "testing.tRunner"), "writes")
		e2e.Between(t, "hits", ours, 0, times, all)
		e2e.Between(m, "hits that were not lost", ours, max(times/2, times-all.With("[lost]").Value()), times, all)
	}))
}

const childVariable = "SELFPERF_TEST_BYSTANDER"

func TestTracepointSeesNoOtherProcess(t *testing.T) {
	if os.Getenv(childVariable) != "" {
		hit(1, 500)
		return
	}
	name := t.Name()
	withTracefs(t, func(t *testing.T, engine profiler.Engine) {
		all := e2e.Profile(t, func() {
			child := exec.CommandContext(t.Context(), "/proc/self/exe", "-test.run=^"+name+"$")
			child.Env = append(os.Environ(), childVariable+"=1", "GORACE=atexit_sleep_ms=0")
			if out, err := child.CombinedOutput(); err != nil {
				t.Fatalf("%v: %s", err, out)
			}
			hit(1, 30)
		}, sampling(engine, rare)...).Events[rare]
		e2e.Between(t, "hits", all.Where(e2e.Sample.Real), 30, 30, all)
	})
}

// The kernel unwinds by ORC on amd64, and by frame pointers on arm64.
func TestTracepointKernelFrames(t *testing.T) {
	withTracefs(t, e2e.Measured(func(t *testing.T, m *testenv.Measurement, engine profiler.Engine) {
		const event = "sched:sched_switch"
		all := e2e.Profile(t, func() {
			e2e.Tag("naps", func() {
				for range 20 {
					nap(5 * time.Millisecond)
				}
			})
		}, sampling(engine, event)...).Events[event]

		entry := map[string]string{"amd64": "do_syscall_64", "arm64": "el0_svc"}[runtime.GOARCH]
		tagged(m, engine, all.With("schedule", "do_nanosleep", "events.nap"), "naps").Most(m, "switches in nap", 15, 0.9, func(s e2e.Sample) bool {
			return s.Frames[0].Is("__schedule") && s.Frames[1].Is("schedule") &&
				s.Has("do_nanosleep", "hrtimer_nanosleep", entry, "unix.Nanosleep", "events.nap", "testing.tRunner")
		})
	}))
}

func TestUnknownTracepointIsAnError(t *testing.T) {
	withTracefs(t, func(t *testing.T, engine profiler.Engine) {
		refused(t, sampling(engine, "sched:sched_swich"), "sched_swich", "sched_switch")
	})
}
