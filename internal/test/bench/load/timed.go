package load

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/selfperf/selfperf/internal/platform/clock"
	"github.com/selfperf/selfperf/profiler"
)

// openSlow makes 20,000 requests a second, of which each sleeps for 20 ms.
func openSlow() Load {
	var latencies [400][SlowPerTurn / 400]time.Duration
	return Load{
		Turn: func() error {
			var wg sync.WaitGroup
			for worker := range latencies {
				wg.Go(func() {
					time.Sleep(time.Duration(worker) * 50 * time.Microsecond)
					for i := range latencies[worker] {
						began := time.Now()
						profiler.DoRequest(context.Background(), profiler.Request{Name: "slow"}, func(context.Context) { time.Sleep(20 * time.Millisecond) })
						latencies[worker][i] = time.Since(began)
					}
				})
			}
			wg.Wait()
			return nil
		},
		Timed: func() (p99 []time.Duration) {
			for i := range latencies {
				p99 = append(p99, latencies[i][:]...)
			}
			slices.Sort(p99)
			return p99[len(p99)*99/100:][:1]
		},
	}
}

// openGaps reads the clock without pause for 50 ms. A gap between two readings is an interrupt.
// With onlyTicks it keeps those that fall on the scheduler's tick.
func openGaps(onlyTicks bool) Load {
	gaps, tick := make([]time.Duration, 0, 4096), int64(clock.Tick())
	return Load{
		Turn: func() error {
			gaps = gaps[:0]
			watchGaps(50*time.Millisecond, func(from, to int64) {
				if !onlyTicks || (from-tick/50)/tick != to/tick {
					gaps = append(gaps, time.Duration(to-from))
				}
			})
			return nil
		},
		Timed: func() []time.Duration { return gaps },
	}
}

func watchGaps(d time.Duration, gap func(from, to int64)) {
	last := clock.Monotonic()
	for end := last + int64(d); last < end; {
		now := clock.Monotonic()
		if now-last > int64(time.Microsecond) {
			gap(last, now)
		}
		last = now
	}
}
