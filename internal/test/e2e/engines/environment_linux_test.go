//go:build amd64 || arm64

package engines

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/selfperf/selfperf/internal/platform/perf"
	"github.com/selfperf/selfperf/internal/test/e2e"
	"github.com/selfperf/selfperf/internal/test/e2e/load"
	"github.com/selfperf/selfperf/internal/test/testenv"
	"github.com/selfperf/selfperf/profiler"
)

// takeLockedMemory maps rings until the kernel allows no more, as another profiled
// process of this user would have, and gives back the process's own limit.
func takeLockedMemory(t *testing.T, own uint64) {
	limit := func(bytes uint64) {
		if err := unix.Setrlimit(unix.RLIMIT_MEMLOCK, &unix.Rlimit{Cur: bytes, Max: own}); err != nil {
			t.Fatal(err)
		}
	}
	limit(0)
	defer limit(own)
	for pages := 4096; pages > 0; {
		attr := perf.Sideband()
		e, err := perf.Open(&attr, os.Getpid())
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = e.Close() })
		if ring, err := e.Map(pages); err != nil {
			pages /= 2
		} else {
			t.Cleanup(func() { _ = ring.Close() })
		}
	}
}

func TestThreadsAreCoveredWithoutLockedMemory(t *testing.T) {
	const own, threads = 64 << 10, 12
	testenv.Root(t)
	if !(testenv.Limits{Rlimits: map[int]uint64{unix.RLIMIT_MEMLOCK: own}}).Inside(t) {
		return
	}
	// The allowance is a user's, so become one that no other test is.
	const user = 65533
	if err := os.Chmod(filepath.Dir(t.TempDir()), 0o777); err != nil {
		t.Fatal(err)
	}
	if err := syscall.Setresuid(user, user, 0); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = syscall.Setresuid(0, 0, 0) })
	if !e2e.Allowed(profiler.EnginePerf) {
		t.Skip("this kernel allows users no perf events")
	}
	takeLockedMemory(t, own)

	testenv.Measure(t, func(m *testenv.Measurement) {
		var used atomic.Int64
		result := e2e.Profile(t, func() {
			var group sync.WaitGroup
			for range threads {
				group.Go(func() { used.Add(int64(computeFor(1500 * time.Millisecond))) })
			}
			group.Wait()
		}, at(profiler.EnginePerf, 499)...)
		// A timer is noticed only by a tick that finds its thread running. On a crowded
		// machine each thread's last 10 ms or so of 125 go unsampled: up to 7% was seen.
		e2e.Near(m, "the threads' time", result.Events["cpu"].Tagged("compute").With("load.For").Value(), time.Duration(used.Load()), slack(0.15))
		if e := result.Status.Events[0]; e.MissedThreads != 0 || e.TimerThreads == 0 {
			t.Errorf("want all threads covered, some by timers:\n%v", result.Status)
		}
		if strings.Count(result.Log, "RLIMIT_MEMLOCK (64 KiB)") != 1 {
			t.Errorf("want one message that names the limit:\n%s", result.Log)
		}
	})
}

func TestEmptyRootFileSystem(t *testing.T) {
	testenv.Root(t)
	if !(testenv.Limits{Tracefs: true}).Inside(t) { // for the mount namespace
		return
	}
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	for _, withProc := range []bool{true, false} {
		root := t.TempDir()
		if withProc {
			proc := filepath.Join(root, "proc")
			must(os.Mkdir(proc, 0o555))
			must(unix.Mount("/proc", proc, "", unix.MS_BIND|unix.MS_REC, ""))
			t.Cleanup(func() { must(unix.Unmount(proc, unix.MNT_DETACH)) })
		}
		t.Chdir("/") // the way back
		testenv.Measure(t, func(m *testenv.Measurement) {
			must(unix.Chroot(root))
			var kept e2e.Keeper
			p, err := profiler.Start(profiler.WithExporter(&kept), profiler.WithInterval(time.Hour), e2e.Unbudgeted())
			used := computeFor(300 * time.Millisecond)
			stopErr := p.Stop(t.Context())
			must(unix.Chroot("."))
			must(err)
			must(stopErr)

			cpu := e2e.ReadBatch(t, kept.Batches()[0], "cpu")
			e2e.Near(m, fmt.Sprint("the load, /proc ", withProc), cpu.Tagged("compute").With("load.For").Value(), used, ofStacks(p.Status().Engine, 0.15))
			if status := p.Status(); (status.Engine == profiler.EngineRuntime) == withProc {
				t.Errorf("with /proc: %v\n%v", withProc, status)
			}
		})
	}
}

func TestBesidePerfRecord(t *testing.T) {
	tool := testenv.Tool(t, "perf")
	if !e2e.Allowed(profiler.EngineBPF) {
		testenv.Lacks(t, "perf record and all engines need CAP_PERFMON and CAP_BPF")
	}
	e2e.OnEngines(t, e2e.Measured(func(t *testing.T, m *testenv.Measurement, engine profiler.Engine) {
		data := filepath.Join(t.TempDir(), "perf.data")
		stop := recordUs(t, tool, data)
		var used time.Duration
		result := e2e.Profile(t, func() { used = computeFor(600 * time.Millisecond) }, at(engine, 997)...)
		e2e.Near(m, "selfperf", computed(result.Events["cpu"]), used, slack(ofStacks(engine, ourMargin)))
		stop()

		// The binary may have no symbols, so go by the address. Perf's clock runs on
		// while a hypervisor has the processor, hence the wider margin.
		var theirs time.Duration
		for word := range strings.FieldsSeq(testenv.Run(t, tool, "script", "-i", data, "-F", "ip")) {
			if pc, err := strconv.ParseUint(word, 16, 64); err == nil && load.InSpin(pc) {
				theirs += time.Millisecond
			}
		}
		e2e.PeerNear(m, "perf record", int64(theirs), used, 0.25)
	}), e2e.AllEngines...)
}

// recordUs has perf sample this process each millisecond until stop is called.
func recordUs(t *testing.T, tool, data string) (stop func()) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), tool, "record", "-q", "-N", "-B", "--no-bpf-event", "-e", "task-clock", "-c", "1000000",
		"-p", strconv.Itoa(os.Getpid()), "-o", data, "-D", "-1", "--control", "fd:0,1")
	var complaints bytes.Buffer
	cmd.Stderr = &complaints
	control, _ := cmd.StdinPipe()
	acks, _ := cmd.StdoutPipe()
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	tell := func(command string) {
		fmt.Fprintln(control, command)
		if _, err := acks.Read(make([]byte, 16)); err != nil {
			t.Fatalf("perf does not %s: %v, %v\n%s", command, err, cmd.Wait(), &complaints)
		}
	}
	tell("enable")
	return func() {
		tell("stop")
		if err := cmd.Wait(); err != nil {
			t.Fatalf("perf record: %v\n%s", err, &complaints)
		}
	}
}
