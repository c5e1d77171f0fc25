package requests

import (
	"context"
	"os"
	"runtime"
	"sync"
	"testing"
	"time"

	"go.opentelemetry.io/otel/attribute"

	"github.com/selfperf/selfperf/internal/test/testenv"
	"github.com/selfperf/selfperf/profiler"
)

// With one processor the profiler can look only by taking it from the goroutine
// that runs, which must not make that seem to wait. Nor does wall need cpu.
func TestWallAloneShowsWhereTimeOnTheCPUGoes(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	testenv.Measure(t, func(m *testenv.Measurement) {
		r := start(t, "wall")
		began := time.Now()
		profiler.Do(t.Context(), func(context.Context) {
			for range 5 {
				burn()
			}
		}, attribute.String("who", "burner"))
		took := time.Since(began)
		all := r.exported(t, "wall").tagged("who", "burner")
		// Each end is off by a tick, which comes when the scheduler preempts the loop.
		// A busy machine stretches ticks, but the loop's length with them.
		if (all.total() - took).Abs() > took/3 {
			m.Errorf("got %v of %v", all.total(), took)
		}
		if running := all.in(".burn").tagged("goroutine_state", "running"); running.total() < 5*part/4 {
			m.Errorf("it ran for %v of %v: %v", running.total(), took, all)
		}
		if len(r.exported(t, "cpu")) != 0 {
			t.Error("cpu was exported unasked")
		}
	})
}

func TestAGoroutineBlockedInC(t *testing.T) {
	if !HasC {
		testenv.Lacks(t, "needs cgo")
	}
	testenv.Measure(t, func(m *testenv.Measurement) {
		near, far, err := os.Pipe()
		if err != nil {
			t.Fatal(err)
		}
		defer near.Close()
		r := start(t, "cpu", "wall")
		var wg sync.WaitGroup
		profiler.Do(t.Context(), func(context.Context) {
			wg.Go(func() {
				if !WaitInC(near.Fd()) {
					t.Error("the wait was interrupted")
				}
			})
		}, attribute.String("who", "waiter"))
		time.Sleep(10 * part)
		far.Close()
		wg.Wait()

		all := r.exported(t, "wall").tagged("who", "waiter")
		inC := all.tagged("goroutine_state", "cgo").in(".WaitInC")
		native := inC.in("poll")
		if runtime.GOARCH == "amd64" { // on arm64 the caller of a leaf is in a register that the kernel does not tell
			native = native.in("request_wait")
		}
		// Its first ticks may lack the native frames.
		if inC.total() < 5*part || native.total() < inC.total()/2 {
			m.Errorf("got %v", all)
		}
	})
}
