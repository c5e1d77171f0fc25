package clock

import (
	"runtime"
	"testing"
	"time"
)

func TestClocks(t *testing.T) {
	// Each interval lies within the next, so no margin is needed but for clocks that
	// advance by ticks of up to 16 ms.
	const tick, work = 16 * time.Millisecond, 50 * time.Millisecond
	outer, start, cpu := time.Now(), Monotonic(), ProcessCPU()
	for ProcessCPU()-cpu < work {
		if time.Since(outer) > time.Minute {
			t.Fatal("the CPU clock stands still")
		}
	}
	elapsed := time.Duration(Monotonic() - start)
	if elapsed > time.Since(outer)+tick || (elapsed+tick)*time.Duration(runtime.NumCPU()) < work {
		t.Errorf("%v of CPU time took %v by Monotonic, and %v by package time", work, elapsed, time.Since(outer))
	}
}
